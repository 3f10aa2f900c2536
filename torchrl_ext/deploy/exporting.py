"""From a run's folder to a checked ONNX file."""

from __future__ import annotations

import contextlib
import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx

from torchrl_ext.datasets import load_dataset
from torchrl_ext.deploy import checking
from torchrl_ext.deploy.onnx_graph import MEMORY, NEXT_MEMORY, Interface, Port, inputs_of, to_onnx
from torchrl_ext.deploy.step import Step
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.seeding import RandomStream
from torchrl_ext.training import checkpoints
from torchrl_ext.training.agent import Agent
from torchrl_ext.training.files import replacing
from torchrl_ext.training.scoring import StoredRun, output_path


def export(
    run: Path | str,
    *overrides: str,
    which: checkpoints.Which = "last",
    out: Path | str | None = None,
) -> Path:
    """Write the whole agent as one ONNX file, if it acts as the torch agent does.

    `overrides` change the env in which the two are compared.
    """
    stored = StoredRun(run, overrides, which)
    path = output_path(out, stored.dir / "agent.onnx")
    with RandomStream(stored.seed).active(), contextlib.ExitStack() as cleanup:
        agent = Agent(stored.agent)
        interface = Interface(Step(agent))
        trial, origin = _trial(stored, agent, interface, cleanup)
        model = to_onnx(interface)
        count = checking.check(model.SerializeToString(), interface, trial)
    about = {
        "recipe": stored.cfg.recipe,
        "agents": {group.name: group.agents for group in agent.dialect.groups if group.agents},
        "inputs": _described(interface.inputs, MEMORY, interface.memory_size),
        "outputs": _described(interface.outputs, NEXT_MEMORY, interface.memory_size),
        "checked_on": f"{count} observations {origin}",
    }
    if agent.dialect.name == "table":
        notify("The file takes a row's encoded features, and gives the index of a label.")
        about["table"] = agent.dialect.options
    onnx.helper.set_model_props(model, {"torchrl_ext": json.dumps(about)})
    model.producer_name, model.producer_version = "torchrl-ext", version("torchrl-ext")
    with replacing(path) as file:
        file.write(model.SerializeToString())
    return path


def _trial(
    stored: StoredRun, agent: Agent, interface: Interface, cleanup: contextlib.ExitStack
) -> tuple[checking.Trial, str]:
    if not stored.cfg.env.id:
        try:
            source, (group,) = stored.cfg.dataset, agent.dialect.groups
            options = {key: source[key] for key in ("time_limit", "ends", "actions", "memory_map")}
            dataset = load_dataset(source.id, group=group, **options)
            moments = checking.recorded(dataset, interface.inputs)
            return checking.replayed(agent, moments), "from the dataset"
        except UsageError as error:
            notify(f"{error} With no env either, the file is checked on drawn values.")
        return checking.replayed(agent, checking.drawn(interface.inputs)), "drawn from the spaces"
    env = stored.env_maker(workers=0, transforms=[])(stored.seed, checking.COPIES)
    cleanup.callback(env.close)
    ports = [port for group in env.simulator.groups for port in inputs_of(group)]
    if missing := {port[:3] for port in ports} - {port[:3] for port in interface.inputs}:
        name, shape, _ = min(missing, key=str)
        raise UsageError(
            f"The agent takes no {'.'.join(name)} of shape {shape}, as this env gives."
        )
    return checking.played(agent, env.episodes), "from the env"


def _described(ports: list[Port], memory: str, memory_size: int) -> dict[str, Any]:
    described = {
        port.name: {"shape": port.shape, "dtype": port.dtype.name, "space": f"{port.space!s:.200}"}
        for port in ports
    }
    if memory_size:
        note = f"{MEMORY} is zeros at an episode's start, and then the last step's {NEXT_MEMORY}"
        described[memory] = {"shape": (memory_size,), "dtype": "float32", "note": note}
    return described

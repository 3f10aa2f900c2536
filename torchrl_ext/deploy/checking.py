"""An ONNX model beside the torch agent, step by step."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnxruntime
from gymnasium.spaces import Box

from torchrl_ext.datasets import Dataset
from torchrl_ext.deploy.onnx_graph import MEMORY, NEXT_MEMORY, Interface, Port
from torchrl_ext.envs.episodes import DONE, Episodes
from torchrl_ext.envs.spaces import Arrays, fitted
from torchrl_ext.errors import UsageError
from torchrl_ext.training.agent import Agent

COPIES, STEPS, EPISODE_STEPS = 3, 150, 50
_TOLERANCE = 1e-3
# Rounding may tip a near tie between two choices. A fault at each episode's start is over this.
_SHARE_OF_TIES = 0.01

Trial = Iterator[tuple[Arrays, bool, Arrays]]
"""What the agent saw, whether that began an episode, and what it decided."""


def played(agent: Agent, episodes: Episodes) -> Trial:
    """The agent's own episodes. When one copy ends, all start again."""
    now, length = episodes.reset(), 0
    for _ in range(STEPS):
        actions = _decided(agent, now, length == 0)
        yield now, length == 0, actions
        now, length = episodes.step(actions), length + 1
        if now[DONE].any() or length == EPISODE_STEPS:
            now, length = episodes.reset(), 0


def replayed(agent: Agent, moments: Sequence[Arrays]) -> Trial:
    for index, now in enumerate(moments):
        is_first = index % EPISODE_STEPS == 0
        yield now, is_first, _decided(agent, now, is_first)


def _decided(agent: Agent, now: Arrays, is_first: bool) -> Arrays:
    if is_first:
        agent.reset()
    return agent.decide(now)


def recorded(dataset: Dataset, ports: Sequence[Port]) -> list[Arrays]:
    """Stretches of rows from all over the dataset. A return so far is unknown, and so NaN."""
    rows = (np.arange(STEPS)[:, None] + np.arange(COPIES) * len(dataset) // COPIES) % len(dataset)
    columns: Arrays = {}
    for port in ports:
        shape, column = (*rows.shape, *port.shape), dataset.columns.get(port.key)
        if port.key == ("episode_return",):
            columns[port.key] = np.full(shape, np.nan, port.dtype)
        elif column is None or (column.shape[1:], column.dtype) != (port.shape, port.dtype):
            raise UsageError(f"{dataset.name} no longer has the agent's {port.name}.")
        else:
            columns[port.key] = np.asarray(column[rows])
    return [{key: column[step] for key, column in columns.items()} for step in range(STEPS)]


def drawn(ports: Sequence[Port]) -> list[Arrays]:
    """Values from the inputs' spaces, with every action legal and every agent active."""
    spaces = {port.key: copy.deepcopy(port.space) for port in ports}
    for seed, space in enumerate(spaces.values()):
        space.seed(seed)

    def draw(port: Port) -> Any:
        shape = (COPIES, *port.shape)
        if port.dtype == bool:
            return np.ones(shape, bool)
        count = np.prod(shape) // np.prod(port.space.shape or 1)
        with np.errstate(over="ignore"):
            values = np.array([spaces[port.key].sample() for _ in range(count)], float)
        if isinstance(port.space, Box):  # Some envs write a huge bound for none.
            values = np.where(np.abs(values) < 1e15, values, np.sign(values))
        return values.reshape(shape).astype(port.dtype) - port.start

    return [{port.key: draw(port) for port in ports} for _ in range(STEPS)]


def check(model: bytes, interface: Interface, trial: Trial) -> int:
    """The number of observations on which the two were compared."""
    session = _session(model)
    differs: list[bool] = []
    example = ""
    memory = np.zeros(0, np.float32)
    for now, is_first, expected in trial:
        feed = {port.name: now[port.key] + port.start for port in interface.inputs}
        copies = len(next(iter(feed.values())))
        if interface.memory_size:
            blank = np.zeros((copies, interface.memory_size), np.float32)
            feed[MEMORY] = blank if is_first else memory
        outputs = dict(zip(interface.output_names, _run(session, feed), strict=True))
        memory = outputs.get(NEXT_MEMORY, memory)
        wrong = np.zeros(copies, bool)
        for port in interface.outputs:
            ours, theirs = outputs[port.name], fitted(expected[port.key], port.space) + port.start
            scale = _scale(port, theirs)
            off = ~(np.abs(ours - theirs) <= _TOLERANCE * scale).reshape(copies, -1).all(1)
            if off.any() and not example:
                example = f"{port.name} is {ours[off][0]} in ONNX and {theirs[off][0]} in torch"
            wrong |= off
        differs += wrong.tolist()
    if np.mean(differs) > _SHARE_OF_TIES:
        raise UsageError(
            f"The ONNX model disagrees with the agent on {sum(differs)} of {len(differs)} "
            f"observations, so it was not written. At first, {' '.join(example.split()):.300}."
        )
    return len(differs)


def _scale(port: Port, values: Any) -> Any:
    """Half the range of a continuous action that has one, and otherwise at least one."""
    if not isinstance(port.space, Box) or port.dtype.kind != "f":
        return 0
    half = port.space.high.astype(float) / 2 - port.space.low / 2
    return np.where(half < 1e15, half, np.maximum(np.abs(values), 1))


def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors have no common base of their own.
        raise UsageError(f"onnxruntime cannot run this agent: {error!s:.300}") from error


def _run(session: Any, feed: dict[str, Any]) -> list[Any]:
    if session.get_inputs()[0].shape[0] != 1:
        return session.run(None, feed)
    rows = zip(*(values[:, None] for values in feed.values()), strict=True)
    results = [session.run(None, dict(zip(feed, row, strict=True))) for row in rows]
    return [np.concatenate(column) for column in zip(*results, strict=True)]

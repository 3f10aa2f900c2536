"""One measurement of this project."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from clock import Clock, Job, Stopwatch, Timed, answer, instances_of
from floor import Arithmetic
from race import Race, race_by_training
from torch import Tensor

import torchrl_ext as tx
from torchrl_ext import cli
from torchrl_ext.data.collection import Collection
from torchrl_ext.data.fast_collector import FastCollector
from torchrl_ext.graph.compiler import Graph
from torchrl_ext.training.loop import Loop


def train(job: Job) -> None:
    if job.interface == "python":
        tx.train(job.recipe, *job.overrides)
    else:
        cli.main(["train", job.recipe, *job.overrides])


def measure(job: Job) -> dict[str, Any]:
    loops, rounds, call = instances_of(Loop), Loop.__iter__, Graph.__call__
    clock, in_env = Clock(job, lambda: loops[-1].update.steps), Stopwatch()
    calls: dict[Graph, tuple[int, Sequence[Tensor]]] = {}
    figures: dict[str, Any] = {}

    def counted(graph: Graph, *arguments: Tensor) -> Any:
        if graph not in calls:  # It is being built, so the work is not steady yet.
            clock.restart()
        calls[graph] = (calls.get(graph, (0,))[0] + 1, arguments)
        return call(graph, *arguments)

    def clocked(loop: Loop) -> Iterator[int]:
        env: Any = getattr(loop.subject, "_env", None)
        for method in ("step", "reset") if env is not None else ():
            setattr(env.simulator, method, in_env.timing(getattr(env.simulator, method)))
        stream = rounds(loop)
        try:
            for frames in stream:
                if not clock.running:
                    calls.update({graph: (0, each) for graph, (_, each) in calls.items()})
                    in_env.seconds, opened = 0, frames
                clock.tick(frames)
                yield frames
        except Timed:
            figures.update(
                threads=torch.get_num_threads(),
                parameters=sum(p.numel() for p in loop.update.parameters),
                eager=[name for name, mode in loop.compiler.modes.items() if mode == "eager"],
                env_seconds=in_env.seconds,
            )
            if not job.seconds or loop.compiler.device.type != "cpu":
                raise
            with Arithmetic() as arithmetic:
                if job.cfg["compile"]:
                    for graph, (arithmetic.weight, arguments) in list(calls.items()):
                        graph._function(*arguments)
                else:  # Not all of its work is in graphs, so one more round stands for each.
                    yield frames
                    times = (frames - opened) / (next(stream) - frames)
            figures["floor_seconds"] = arithmetic.seconds() * (1 if job.cfg["compile"] else times)
            raise

    with (
        mock.patch.object(Loop, "__iter__", clocked),
        mock.patch.object(Graph, "__call__", counted),
    ):
        figures = clock.watch(lambda: train(job)) | figures
    if job.cfg["compile"] is True:
        from torch._inductor.runtime.cache_dir_utils import cache_dir

        built = (file.stat().st_mtime > job.launched for file in Path(cache_dir()).rglob("*.so"))
        figures["cache"] = "cold" if any(built) else "warm"
    return figures


def _import_ahead(job: Job) -> None:
    suite = job.cfg["env"]["suite"]
    for module in (job.cfg["script"], f"torchrl_ext.envs.{suite}", "torch._inductor.compile_fx"):
        importlib.import_module(module)


def race(job: Job) -> dict[str, Any]:
    _import_ahead(job)
    if job.cfg["eval"]["every"]:
        return _race_by_evaluation(job)
    collectors = instances_of(FastCollector)

    def ended_returns(views: Any) -> torch.Tensor:
        (group,), after = views.keys(), collectors[0].rollout["next"]
        return after[group, "episode_return"][after["done"][..., 0]]

    return race_by_training(job, lambda: train(job), (Collection, "collect"), ended_returns)


def _race_by_evaluation(job: Job) -> dict[str, Any]:
    race = Race(job)

    def judge(loop: Loop) -> None:
        race.judge(loop.frames, lambda: (loop.subject.evaluate(bool) or {})["eval_return"])

    with mock.patch.object(Loop, "_evaluate", judge):
        return race.run(lambda: train(job))


def score(job: Job) -> dict[str, Any]:
    return {"eval_return": tx.train(job.recipe, *job.overrides).eval_return}


def chores(job: Job) -> dict[str, Any]:
    """Seconds for each step of the run's one evaluation, and for each of its checkpoints."""
    evaluating, saving = Stopwatch(), Stopwatch()
    with contextlib.ExitStack() as patches:
        for name, watch in (("_evaluate", evaluating), ("_save", saving)):
            patches.enter_context(mock.patch.object(Loop, name, watch.timing(getattr(Loop, name))))
        result = tx.train(job.recipe, *job.overrides)
    steps = result.summary["eval_length"] * job.cfg["eval"]["episodes"]
    return {"evaluation": evaluating.seconds / steps, "checkpoint": saving.seconds / saving.calls}


if __name__ == "__main__":
    answer(measure=measure, race=race, score=score, chores=chores)

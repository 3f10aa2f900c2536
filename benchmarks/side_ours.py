"""One measurement of this project."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

import torch
from cases import is_offline
from clock import Clock, Job, answer, instances_of
from stopwatch import time_to_score
from torch._inductor.runtime.cache_dir_utils import cache_dir

import torchrl_ext as tx
from torchrl_ext.data.collection import Collection
from torchrl_ext.data.fast_collector import FastCollector
from torchrl_ext.data.offline import Offline
from torchrl_ext.training import Update

COLLECT, DRAW = (Collection, "collect"), (Offline, "advance")


def measure(job: Job) -> dict[str, Any]:
    updates, threads = instances_of(Update), []

    def count_updates() -> int:
        threads.append(torch.get_num_threads())  # A run puts the count back when it ends.
        return sum(update.steps for update in updates)

    figures = Clock(job, count_updates).measure(
        lambda: tx.train(job.recipe, *job.overrides), DRAW if is_offline(job.cfg) else COLLECT
    )
    if job.cfg["compile"] is True:
        built = (file.stat().st_mtime > job.launched for file in Path(cache_dir()).rglob("*.so"))
        figures["cache"] = "cold" if any(built) else "warm"
    parameters = sum(p.numel() for update in updates for p in update.parameters)
    return figures | {"parameters": parameters, "threads": threads[-1]}


def race(job: Job) -> dict[str, Any]:
    for module in (job.cfg["script"], "torchrl_ext.envs.vmas"):  # Imports are not timed.
        importlib.import_module(module)
    collectors = instances_of(FastCollector)

    def ended_returns(views: Any) -> torch.Tensor:
        (group,), after = views.keys(), collectors[0].rollout["next"]
        return after[group, "episode_return"][after["done"][..., 0]]

    return time_to_score(job, lambda: tx.train(job.recipe, *job.overrides), COLLECT, ended_returns)


def score(job: Job) -> dict[str, Any]:
    return {"eval_return": tx.train(job.recipe, *job.overrides).eval_return}


if __name__ == "__main__":
    answer(measure=measure, race=race, score=score)

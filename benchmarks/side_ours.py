"""One measurement of this project."""

from __future__ import annotations

from typing import Any

import torch
from clock import Clock, Job, hand_back, instances_of

import torchrl_ext as tx
from torchrl_ext.training import Update


def measure(job: Job) -> dict[str, Any]:
    updates, threads = instances_of(Update), []

    def count_updates() -> int:
        threads.append(torch.get_num_threads())  # A run puts the count back when it ends.
        return sum(update.steps for update in updates)

    figures = Clock(job, count_updates).measure(lambda: tx.train(job.recipe, *job.overrides))
    cache = torch._dynamo.utils.counters["inductor"]
    if cache["fxgraph_cache_miss"] or cache["fxgraph_cache_bypass"]:
        figures["cache"] = "cold"
    elif cache["fxgraph_cache_hit"]:
        figures["cache"] = "warm"
    parameters = sum(p.numel() for update in updates for p in update.parameters)
    return figures | {"parameters": parameters, "threads": threads[-1]}


if __name__ == "__main__":
    hand_back(measure(Job.read()))

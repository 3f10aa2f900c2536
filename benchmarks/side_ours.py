"""One measurement of this project."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from clock import Clock, Job, hand_back, instances_of
from torch._inductor.runtime.cache_dir_utils import cache_dir

import torchrl_ext as tx
from torchrl_ext.training import Update


def measure(job: Job) -> dict[str, Any]:
    updates, threads = instances_of(Update), []

    def count_updates() -> int:
        threads.append(torch.get_num_threads())  # A run puts the count back when it ends.
        return sum(update.steps for update in updates)

    figures = Clock(job, count_updates).measure(lambda: tx.train(job.recipe, *job.overrides))
    if job.cfg["compile"] is True:
        built = (file.stat().st_mtime > job.launched for file in Path(cache_dir()).rglob("*.so"))
        figures["cache"] = "cold" if any(built) else "warm"
    parameters = sum(p.numel() for update in updates for p in update.parameters)
    return figures | {"parameters": parameters, "threads": threads[-1]}


if __name__ == "__main__":
    hand_back(measure(Job.read()))

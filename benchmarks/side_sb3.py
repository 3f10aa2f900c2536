"""One measurement of Stable-Baselines3, or of sb3-contrib where only that has the algorithm."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from clock import Job, hand_back, measure_torch_peer
from sb3_settings import CLASSES, make_model


def measure(job: Job) -> dict[str, Any]:
    library = "sb3_contrib" if job.recipe in ("tqc", "crossq") else "stable_baselines3"
    algorithm = getattr(import_module(library), CLASSES[job.recipe])
    return measure_torch_peer(job, lambda: make_model(algorithm, job).learn(job.cfg["frames"]))


if __name__ == "__main__":
    hand_back(measure(Job.read()))

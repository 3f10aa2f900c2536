"""One measurement of Stable-Baselines3, or of sb3-contrib where only that has the algorithm."""

from __future__ import annotations

from functools import partial
from importlib import import_module
from statistics import fmean
from typing import Any

import stable_baselines3
from clock import Job, Stopwatch, answer, measure_torch_peer
from sb3_settings import CLASSES, STEP, evaluate, make_model, race_with_zoo_settings


def build(job: Job) -> Any:
    name = "RecurrentPPO" if job.cfg["model"]["memory"] else CLASSES[job.recipe]
    library = (
        stable_baselines3 if hasattr(stable_baselines3, name) else import_module("sb3_contrib")
    )
    return make_model(getattr(library, name), job)


def measure(job: Job) -> dict[str, Any]:
    return measure_torch_peer(job, lambda: build(job).learn(job.cfg["frames"]), STEP)


def score(job: Job) -> dict[str, Any]:
    return {"eval_return": fmean(evaluate(build(job).learn(job.cfg["frames"]), job)[0])}


def chores(job: Job) -> dict[str, Any]:
    model, every = build(job), job.cfg["checkpoint"]["every"]
    evaluating, saving = Stopwatch(), Stopwatch()

    def save(path: str) -> None:
        model.save(path)
        model.save_replay_buffer(path)

    for frames in range(0, job.cfg["frames"], every):
        model.learn(every, reset_num_timesteps=False)
        saving.timing(save)(f"checkpoint{frames}")
    steps = sum(evaluating.timing(evaluate)(model, job)[1])
    return {"evaluation": evaluating.seconds / steps, "checkpoint": saving.seconds / saving.calls}


if __name__ == "__main__":
    race = partial(race_with_zoo_settings, stable_baselines3)
    answer(measure=measure, score=score, chores=chores, race=race)

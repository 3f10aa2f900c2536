"""One measurement of Stable-Baselines3, or of sb3-contrib where only that has the algorithm."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from clock import Job, answer, measure_torch_peer
from sb3_settings import CLASSES, make_model
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def build(job: Job) -> Any:
    library = "sb3_contrib" if job.recipe in ("tqc", "crossq") else "stable_baselines3"
    return make_model(getattr(import_module(library), CLASSES[job.recipe]), job)


def measure(job: Job) -> dict[str, Any]:
    return measure_torch_peer(job, lambda: build(job).learn(job.cfg["frames"]))


def score(job: Job) -> dict[str, Any]:
    model = build(job).learn(job.cfg["frames"])
    env = make_vec_env(job.cfg["env"]["id"], seed=job.cfg["seed"] + 1000)
    return {"eval_return": float(evaluate_policy(model, env, job.cfg["eval"]["episodes"])[0])}


if __name__ == "__main__":
    answer(measure=measure, score=score)

"""The two rules by which a side has reached a score: its evaluations, or its training returns."""

from __future__ import annotations

import contextlib
import importlib
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any
from unittest import mock

import gymnasium
import torch
from clock import Job, Method, Timed


class Race:
    """Ends training once a return reaches `job.score`, or `job.seconds` have passed."""

    def __init__(self, job: Job) -> None:
        assert job.score is not None
        self._score, self._cap = job.score, job.seconds
        # What either side would import on first use: torch's optimisers and tracer, and the env.
        importlib.import_module("torch._dynamo")
        if job.cfg["env"]["suite"] == "gym":
            gymnasium.make(job.cfg["env"]["id"]).close()
        self._curve: list[dict[str, float]] = []
        self._started, self._reached = 0.0, False

    def run(self, train: Callable[[], object]) -> dict[str, Any]:
        with contextlib.suppress(Timed):
            self._started = time.perf_counter()
            train()
        return {"reached": self._reached, "curve": self._curve}

    def judge(self, frames: int, mean_return: Callable[[], float]) -> None:
        """The clock stands while `mean_return` runs."""
        seconds = time.perf_counter() - self._started
        if seconds > self._cap:
            raise Timed
        mean = mean_return()
        self._curve.append({"seconds": seconds, "frames": frames, "return": mean})
        self._reached = mean >= self._score
        if self._reached:
            raise Timed
        self._started = time.perf_counter() - seconds


def race_by_training(
    job: Job,
    train: Callable[[], object],
    collect: Method,
    ended_returns: Callable[[Any], torch.Tensor],
) -> dict[str, Any]:
    """Judge by the episodes that ended within the last time limit's worth of steps.

    A shorter span would favour the side whose rounds happen to hold only its longest episodes.
    """
    race, untimed, frames = Race(job), getattr(*collect), 0
    span = math.ceil(job.cfg["env"]["max_steps"] / job.cfg["rollout_steps"])
    recent: deque[torch.Tensor] = deque(maxlen=span)

    def watched(*arguments: Any) -> Any:
        nonlocal frames
        rollout = untimed(*arguments)
        frames += rollout.numel()
        recent.append(ended_returns(rollout).flatten())
        if len(recent) == span:
            race.judge(frames, lambda: torch.cat(list(recent)).mean().item())
        return rollout

    with mock.patch.object(*collect, watched):
        return race.run(train)

"""The one rule by which every side has reached a score."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from clock import Job, Method, Timed


def time_to_score(
    job: Job,
    train: Callable[[], object],
    collect: Method,
    ended_returns: Callable[[Any], torch.Tensor],
) -> dict[str, Any]:
    """Train until the mean return reaches `job.score`, the cap passes, or the run ends.

    The mean is over the episodes that ended within the last time limit's worth of steps. A
    shorter span would favour the side whose rounds happen to hold only its longest episodes.
    """
    assert job.score is not None
    score, untimed = job.score, getattr(*collect)
    span = math.ceil(job.cfg["env"]["max_steps"] / job.cfg["rollout_steps"])
    recent: deque[torch.Tensor] = deque(maxlen=span)
    curve: list[dict[str, float]] = []
    frames, reached = 0, False

    def watched(*arguments: Any) -> Any:
        nonlocal frames, reached
        rollout = untimed(*arguments)
        seconds = time.perf_counter() - started
        if seconds > job.seconds:
            raise Timed
        frames += rollout.numel()
        recent.append(ended_returns(rollout).flatten())
        if len(recent) == span:
            mean = torch.cat(list(recent)).mean().item()
            curve.append({"seconds": seconds, "frames": frames, "return": mean})
            if reached := mean >= score:
                raise Timed
        return rollout

    with mock.patch.object(*collect, watched), contextlib.suppress(Timed):
        started = time.perf_counter()
        train()
    return {"reached": reached, "curve": curve}

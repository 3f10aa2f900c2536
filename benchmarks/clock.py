"""The one clock that times every side, from inside the env's `step`."""

from __future__ import annotations

import contextlib
import json
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock


@dataclass(frozen=True)
class Job:
    """What speed.py asks of one process, which it starts in an empty folder."""

    recipe: str
    overrides: list[str]
    cfg: dict[str, Any]
    untimed_frames: int
    period: int
    seconds: float
    launched: float

    @classmethod
    def read(cls) -> Job:
        return cls(**json.loads(Path("job.json").read_text()))

    @property
    def frames_per_round(self) -> int:
        return self.cfg["env"]["num_envs"] * self.cfg["rollout_steps"]

    @property
    def updates_per_round(self) -> int:
        return round(self.frames_per_round * self.cfg["updates_per_frame"])


class _Timed(BaseException):
    """Ends training from inside the env."""


class Clock:
    """Times whole periods of training until `job.seconds` have passed, and then ends it."""

    def __init__(self, job: Job, count_updates: Callable[[], int]) -> None:
        self._job, self._count_updates = job, count_updates
        self._opened: tuple[float, int] | None = None
        self._figures: dict[str, Any] = {}

    @property
    def running(self) -> bool:
        return self._opened is not None

    def measure(self, train: Callable[[], object]) -> dict[str, Any]:
        import gymnasium
        from gymnasium.envs.registration import load_env_creator

        env: Any = load_env_creator(str(gymnasium.spec(self._job.cfg["env"]["id"]).entry_point))
        untimed_step, frames, due = env.step, 0, 0

        def step(*arguments: Any) -> Any:
            nonlocal frames, due
            if frames == due:
                due += self._look(frames)
            frames += 1
            return untimed_step(*arguments)

        with mock.patch.object(env, "step", step), contextlib.suppress(_Timed):
            train()
            raise RuntimeError("Training ended before the clock did.")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return self._figures | {"peak_bytes": peak * 1024}

    def _look(self, frames: int) -> int:
        """Return the number of frames until the next look."""
        job = self._job
        if self._opened is None:
            if "startup" not in self._figures and self._count_updates():
                self._figures["startup"] = time.time() - job.launched
            if frames < job.untimed_frames:
                return job.frames_per_round
            updates = self._count_updates()
            self._opened = (time.perf_counter(), updates)
            return job.period
        seconds = time.perf_counter() - self._opened[0]
        if seconds < job.seconds and frames + job.period < job.cfg["frames"]:
            return job.period
        updates = self._count_updates() - self._opened[1]
        self._figures.update(frames=frames - job.untimed_frames, seconds=seconds, updates=updates)
        raise _Timed


def instances_of(kind: type) -> list[Any]:
    """A list that gains every object of this class that is made from now on."""
    made: list[Any] = []
    initialize = kind.__init__  # type: ignore[misc]

    def remember(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        made.append(self)

    kind.__init__ = remember  # type: ignore[misc]
    return made


def measure_torch_peer(job: Job, train: Callable[[], object]) -> dict[str, Any]:
    """Count the updates and the trained parameters by the state of torch's optimisers."""
    import torch

    optimizers = instances_of(torch.optim.Optimizer)

    def steps() -> dict[torch.Tensor, int]:
        return {p: int(state["step"]) for each in optimizers for p, state in each.state.items()}

    figures = Clock(job, lambda: max(steps().values(), default=0)).measure(train)
    return figures | {"parameters": sum(p.numel() for p in steps())}


def hand_back(figures: dict[str, Any]) -> None:
    Path("figures.json").write_text(json.dumps(figures))

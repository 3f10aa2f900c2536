"""The one clock that times every side, from inside the env's `step`.

A multi-agent env may step in other processes, or before training, so there the clock sits in the
method that collects a round. Offline, it sits in one that is called once for each update.
"""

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

from cases import is_multi_agent, is_offline

Method = tuple[Any, str]
"""A class, and the name of one of its methods."""


@dataclass(frozen=True)
class Job:
    """What is asked of one process, which starts in an empty folder."""

    recipe: str
    overrides: list[str]
    cfg: dict[str, Any]
    seconds: float
    untimed_frames: int = 0
    period: int = 0
    question: str = "measure"
    """`measure` the steady speed, `race` to `score` within `seconds`, or `score` a whole run."""
    score: float | None = None
    launched: float = 0

    @classmethod
    def read(cls) -> Job:
        return cls(**json.loads(Path("job.json").read_text()))

    @property
    def frames_per_round(self) -> int:
        return (
            1 if is_offline(self.cfg) else self.cfg["env"]["num_envs"] * self.cfg["rollout_steps"]
        )

    @property
    def updates_per_round(self) -> int:
        return round(self.frames_per_round * self.cfg["updates_per_frame"])


class Timed(BaseException):
    """Ends training from within."""


class Clock:
    """Times whole periods of training until `job.seconds` have passed, and then ends it."""

    def __init__(self, job: Job, count_updates: Callable[[], int]) -> None:
        self._job, self._count_updates = job, count_updates
        self._opened: tuple[float, int] | None = None
        self._figures: dict[str, Any] = {}

    @property
    def running(self) -> bool:
        return self._opened is not None

    def measure(self, train: Callable[[], object], collect: Method | None = None) -> dict[str, Any]:
        """`collect` returns a TensorDict of one round's frames, unless the job is offline."""
        by_round = is_multi_agent(self._job.cfg)
        in_env = not (by_round or is_offline(self._job.cfg))
        owner, name = _env_step(self._job.cfg["env"]["id"]) if in_env or not collect else collect
        untimed, frames, due = getattr(owner, name), 0, 0

        def timed(*arguments: Any) -> Any:
            nonlocal frames, due
            if frames >= due:
                due += self._look(frames)
            result = untimed(*arguments)
            frames += result.numel() if by_round else 1
            return result

        with mock.patch.object(owner, name, timed), contextlib.suppress(Timed):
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
        raise Timed


def _env_step(env_id: str) -> Method:
    import gymnasium
    from gymnasium.envs.registration import load_env_creator

    return load_env_creator(str(gymnasium.spec(env_id).entry_point)), "step"


def instances_of(kind: type) -> list[Any]:
    """A list that gains every object of this class that is made from now on."""
    made: list[Any] = []
    initialize = kind.__init__  # type: ignore[misc]

    def remember(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        made.append(self)

    kind.__init__ = remember  # type: ignore[misc]
    return made


def measure_torch_peer(
    job: Job, train: Callable[[], object], collect: Method | None = None
) -> dict[str, Any]:
    """Count the updates and the trained parameters by the state of torch's optimisers."""
    import torch

    optimizers = instances_of(torch.optim.Optimizer)

    def steps() -> dict[torch.Tensor, int]:
        return {p: int(state["step"]) for each in optimizers for p, state in each.state.items()}

    figures = Clock(job, lambda: max(steps().values(), default=0)).measure(train, collect)
    return figures | {"parameters": sum(p.numel() for p in steps())}


def answer(**questions: Callable[[Job], dict[str, Any]]) -> None:
    """Read this process's job, and hand back the figures that it asks for."""
    job = Job.read()
    Path("figures.json").write_text(json.dumps(questions[job.question](job)))

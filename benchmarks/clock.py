"""The one clock that times every side.

Ours ticks once a round. For a peer it sits in the envs' step, in the method that collects a
round, or offline in one that is called once for each update.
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

from cases import frames_per_round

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
    """`measure` steady speed, `race` to `score` in `seconds`, `score` a run, or time `chores`."""
    score: float | None = None
    interface: str = "command line"
    launched: float = 0

    @classmethod
    def read(cls) -> Job:
        return cls(**json.loads(Path("job.json").read_text()))

    @property
    def frames_per_round(self) -> int:
        return frames_per_round(self.cfg)

    @property
    def updates_per_round(self) -> int:
        return round(self.frames_per_round * self.cfg["updates_per_frame"])


class Timed(BaseException):
    """Ends training from within."""


class Stopwatch:
    """Sums the time inside the functions that it wraps."""

    def __init__(self) -> None:
        self.seconds, self.calls = 0.0, 0

    def timing(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = function(*arguments)
            self.seconds += time.perf_counter() - start
            self.calls += 1
            return result

        return timed


class Clock:
    """Times whole periods of training until `job.seconds` have passed, and then ends it."""

    def __init__(self, job: Job, count_updates: Callable[[], int]) -> None:
        self._job, self._count_updates = job, count_updates
        self._opened: tuple[float, int, int] | None = None
        self._due = 0
        self._figures: dict[str, Any] = {}

    @property
    def running(self) -> bool:
        return self._opened is not None

    def restart(self) -> None:
        self._opened = None

    def watch(self, train: Callable[[], object]) -> dict[str, Any]:
        """`train` must call `tick`."""
        with contextlib.suppress(Timed):
            train()
            raise RuntimeError("Training ended before the clock did.")
        return self._figures

    def measure(self, train: Callable[[], object], counted: Method) -> dict[str, Any]:
        """Tick in a collector's `rollout`, a batch of envs' `step_wait`, or else an update."""
        untimed, name, frames = getattr(*counted), counted[1], 0
        each = self._job.cfg["env"]["num_envs"] if name == "step_wait" else 1

        def timed(*arguments: Any) -> Any:
            nonlocal frames
            self.tick(frames)
            result = untimed(*arguments)
            frames += result.numel() if name == "rollout" else each
            return result

        with mock.patch.object(*counted, timed):
            return self.watch(train)

    def tick(self, frames: int) -> None:
        if frames < self._due:
            return
        job = self._job
        self._due = frames + job.period
        if self._opened is None:
            if updates := self._count_updates():
                self._figures.setdefault("startup", time.time() - job.launched)
            if frames >= job.untimed_frames and updates:
                self._opened = (time.perf_counter(), frames, updates)
            elif job.period:
                self._due = frames + job.frames_per_round
            return
        opened, first_frame, first_update = self._opened
        seconds = time.perf_counter() - opened
        if seconds >= job.seconds or frames + job.period >= job.cfg["frames"]:
            self._figures.update(
                frames=frames - first_frame,
                seconds=seconds,
                updates=self._count_updates() - first_update,
                peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
            )
            raise Timed


def instances_of(kind: type) -> list[Any]:
    """A list that gains every object of this class that is made from now on."""
    made: list[Any] = []
    initialize = kind.__init__  # type: ignore[misc]

    def remember(self: Any, *args: Any, **kwargs: Any) -> None:
        initialize(self, *args, **kwargs)
        made.append(self)

    kind.__init__ = remember  # type: ignore[misc]
    return made


def measure_torch_peer(job: Job, train: Callable[[], object], counted: Method) -> dict[str, Any]:
    """Count the updates and the trained parameters by the state of torch's optimisers."""
    import torch

    optimizers = instances_of(torch.optim.Optimizer)

    def steps() -> dict[torch.Tensor, int]:
        return {p: int(state["step"]) for each in optimizers for p, state in each.state.items()}

    figures = Clock(job, lambda: max(steps().values(), default=0)).measure(train, counted)
    return figures | {"parameters": sum(p.numel() for p in steps())}


def answer(**questions: Callable[[Job], dict[str, Any]]) -> None:
    """Read this process's job, and hand back the figures that it asks for."""
    job = Job.read()
    Path("figures.json").write_text(json.dumps(questions[job.question](job)))

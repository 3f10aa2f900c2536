"""Numbers that change over a run."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor

Schedule = float | Mapping[str, Any]


def value_at(schedule: Schedule, progress: float) -> float:
    """A number stays. `{start, end, over, shape}` moves during the first `over` of the run."""
    if not isinstance(schedule, Mapping):
        return float(schedule)
    share = min(progress / schedule.get("over", 1.0), 1.0)
    if schedule.get("shape", "linear") == "cosine":
        share = (1 - math.cos(math.pi * share)) / 2
    return schedule["start"] + (schedule["end"] - schedule["start"]) * share


class Scheduled:
    """Keeps a tensor on a schedule. A graph sees a tensor change, but not a Python number."""

    def __init__(self, name: str, tensor: Tensor, schedule: Schedule) -> None:
        self.name, self._tensor = name, tensor
        self.varies = isinstance(schedule, Mapping)
        self._schedule = dict(schedule) if isinstance(schedule, Mapping) else schedule
        self.set_progress(0)

    def set_progress(self, progress: float) -> None:
        self.value = value_at(self._schedule, progress)
        self._tensor.fill_(self.value)

"""The hub's bounds and time-outs. Each is an option of `torchrl-ext hub`."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from torchrl_ext.errors import UsageError


def _limit(default: float, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    max_groups: float = _limit(16384, "the most groups in the queue")
    max_queue_mb: float = _limit(2048, "the most MiB in the queue, which is on disk")
    max_body_mb: float = _limit(64, "the largest request, after decompression too")
    hold_seconds: float = _limit(240, "how long a request waits for room in a full queue")
    env_timeout: float = _limit(120, "seconds of silence after which an env counts as gone")
    metrics_timeout: float = _limit(60, "seconds that a step's metrics wait for an instance")

    def __post_init__(self) -> None:
        for limit in fields(self):
            if not 0 < getattr(self, limit.name) < 1e12:
                raise UsageError(f"--{limit.name.replace('_', '-')} must be a positive number.")

"""One series of rows for each env type, made from the reports of its instances."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict, deque
from dataclasses import dataclass

from torchrl_ext.llm.hub.messages import Answer, Note

_ROWS_KEPT, _ROWS_IN_AN_ANSWER, _MOST_OPEN_STEPS = 1000, 16, 1000
_SECONDS_TO_NOTICE_A_KILL = 1
SECONDS_TO_GATHER = 1.5
"""A new series waits so long for instances that start together, or come back to a new hub."""


@dataclass
class _Instance:
    joined: float
    reported: int = -1
    can_log: bool = True
    is_leaving: bool = False
    last_at_work: float = 0


@dataclass
class _Step:
    opened: float
    values: dict[str, dict[str, float]]


class Series:
    """The earliest instance logs. A row is kept until it says that the log has it."""

    def __init__(self, env_type: str, timeout: float, now: float) -> None:
        self._env_type, self._timeout, self._gathered = env_type, timeout, now + SECONDS_TO_GATHER
        self.instances: dict[str, _Instance] = {}
        self._open: dict[int, _Step] = {}
        self._rows: deque[tuple[int, dict[str, float]]] = deque(maxlen=_ROWS_KEPT)
        self._closed = self._logged = -1
        self._late = 0
        self._logger: str | None = None

    def hear(self, note: Note, now: float) -> Answer:
        name = note.instance
        instance = self.instances.setdefault(name, _Instance(now))
        instance.can_log, instance.is_leaving = note.can_log, note.is_leaving
        if not note.is_leaving:
            instance.last_at_work = now
        for report in note.reports:
            if report.step > instance.reported:
                instance.reported = report.step
                if report.step > self._closed:
                    step = self._open.setdefault(report.step, _Step(now, {}))
                    step.values[name] = report.values
                else:
                    self._late += 1
        self.close_steps(now)
        able = [other for other, state in self.instances.items() if state.can_log]
        if self._logger not in able:
            self._logger = next(iter(able), None)
        rows = []
        if name == self._logger and note.logged is not None:
            self._logged = max(self._logged, note.logged)
            while self._rows and self._rows[0][0] <= self._logged:
                self._rows.popleft()
            rows = list(itertools.islice(self._rows, _ROWS_IN_AN_ANSWER))
        # An instance that was killed a moment ago still looks connected.
        since = instance.last_at_work + _SECONDS_TO_NOTICE_A_KILL
        others = [self.instances[other] for other in able]
        has_heir = any(other.last_at_work > since and not other.is_leaving for other in others)
        is_done = not able or (not self._open and self._logged >= self._closed)
        return Answer(
            reported=instance.reported,
            logged=self._logged,
            logs=name == self._logger and now >= self._gathered,
            rows=rows,
            may_leave=note.is_leaving and not rows and (has_heir or is_done),
        )

    def close_steps(self, now: float) -> None:
        """In order. An instance that has gone past a step, or joined after it, is not awaited."""
        while self._open and now >= self._gathered:
            number = min(self._open)
            step = self._open[number]
            is_awaited = any(
                other.reported < number
                and not other.is_leaving
                and other.joined <= max(step.opened, self._gathered)
                for other in self.instances.values()
            )
            has_time = now < step.opened + self._timeout and len(self._open) <= _MOST_OPEN_STEPS
            if is_awaited and has_time:
                return
            self._rows.append((number, self._row(self._open.pop(number))))
            self._closed, self._late = number, 0

    def _row(self, step: _Step) -> dict[str, float]:
        row = {"reporting": float(len(step.values)), "late_reports": float(self._late)}
        columns = defaultdict(list)
        for instance, values in step.values.items():
            for metric, value in values.items():
                if math.isfinite(value):
                    row[f"instances/{instance}/{metric}"] = value
                    columns[metric].append(value)
        for metric, column in columns.items():
            mean = sum(value / len(column) for value in column)
            std = math.hypot(*(value - mean for value in column)) / math.sqrt(len(column))
            summary = {"mean": mean, "std": std, "min": min(column), "max": max(column)}
            row |= {f"aggregated/{metric}_{kind}": value for kind, value in summary.items()}
        return {f"{self._env_type}/{name}": value for name, value in row.items()}

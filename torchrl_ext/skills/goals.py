"""Goals, which give a teacher its reward, success and failure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchrl_ext.errors import UsageError
from torchrl_ext.skills.memory import Memory, Sensors, Value
from torchrl_ext.skills.parts import Part, require


class Verdict(NamedTuple):
    """A step pays `reward`, and the rise in `potential`, which going in circles cannot earn."""

    met: Tensor
    failed: Tensor | None = None
    reward: Tensor | None = None
    potential: Tensor | None = None
    shown: tuple[Tensor, ...] = ()
    """What the goal remembers, which the skill must see to know what is asked of it."""


class Goal(Part, nn.Module):
    ends = False
    """Whether meeting it finishes the task."""
    ongoing = False
    """Whether it pays at every step, so that an early end would be a loss."""

    def __init__(self) -> None:
        super().__init__()

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        raise NotImplementedError

    def __and__(self, other: Goal) -> Goal:
        return And([self, other])

    def __or__(self, other: Goal) -> Goal:
        return Or([self, other])

    def then(self, other: Goal) -> Goal:
        return Then([self, other])


class _OnSensor(Goal):
    def __init__(
        self,
        sensor: str,
        target: Value = 0.0,
        tolerance: float = 0.1,
        scale: float = 1.0,
        weight: float = 1.0,
    ) -> None:
        super().__init__()
        require(sensor, str, "sensor", "a sensor's name")
        require(target, int | float | str | list | tuple, "target", "numbers or a sensor's name")
        for name, value in {"tolerance": tolerance, "scale": scale, "weight": weight}.items():
            if not isinstance(value, int | float) or not value >= 0 or scale == 0:
                raise UsageError(f"{type(self).__name__} needs a positive {name}, not {value!r}.")
        self.sensor, self.target, self.tolerance = sensor, target, tolerance
        self.scale, self.weight = scale, weight

    def offset(self, sensors: Sensors, memory: Memory, target: Value) -> Tensor:
        value = memory.rows(sensors[self.sensor], f"The sensor '{self.sensor}'", single=True)
        return value - sensors.value(target, value)

    def distance(self, sensors: Sensors, memory: Memory) -> Tensor:
        value = sensors[self.sensor]
        offset = value - sensors.value(self.target, value)
        if offset.ndim == memory.fresh.ndim:
            return offset.abs()
        return offset.flatten(memory.fresh.ndim).norm(dim=-1)


class Approach(_OnSensor):
    """Pays for each `scale` of progress, and 1 for coming within `tolerance`."""

    ends = True

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        distance = self.distance(sensors, memory)
        met = distance <= self.tolerance
        potential = self.weight * (met.float() - distance / self.scale)
        return Verdict(met, potential=potential)


class Maintain(_OnSensor):
    """Pays 1 for a step on the target, and half of that at a distance of `scale`."""

    ongoing = True

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        distance = self.distance(sensors, memory)
        spread = float(self.scale) ** 2
        reward = (distance * distance + spread).reciprocal() * (self.weight * spread)
        return Verdict(distance <= self.tolerance, reward=reward)


class Maximize(_OnSensor):
    """Pays from 0 to 1 at each step: half at `target`, and three quarters a `scale` beyond it.

    A reward below zero would teach a skill to fail in order to end the episode.
    """

    ongoing, _sign = True, 1.0

    def __init__(
        self, sensor: str, target: Value = 0.0, scale: float = 1.0, weight: float = 1.0
    ) -> None:
        super().__init__(sensor, target, 0.0, scale, weight)

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        beyond = self.offset(sensors, memory, self.target) * (self._sign / self.scale)
        return Verdict(beyond >= 0, reward=(1 + nn.functional.softsign(beyond)) * (self.weight / 2))


class Minimize(Maximize):
    _sign = -1.0


class Avoid(_OnSensor):
    """Fails, at a cost of 1, at or `above` a limit, at or `below` one, or near a `target`."""

    def __init__(
        self,
        sensor: str,
        target: Value | None = None,
        tolerance: float = 0.1,
        above: Value | None = None,
        below: Value | None = None,
        weight: float = 1.0,
    ) -> None:
        super().__init__(sensor, 0.0 if target is None else target, tolerance, 1.0, weight)
        self.has_target, self.above, self.below = target is not None, above, below
        if target is None and above is None and below is None:
            raise UsageError("Avoid needs a target, above or below.")

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        breaches = [self.distance(sensors, memory) <= self.tolerance] if self.has_target else []
        if self.above is not None:
            breaches.append(self.offset(sensors, memory, self.above) >= 0)
        if self.below is not None:
            breaches.append(self.offset(sensors, memory, self.below) <= 0)
        failed = functools.reduce(torch.logical_or, breaches)
        return Verdict(~failed, failed, failed * -float(self.weight))


class _Joined(Goal):
    def __init__(self, goals: Sequence[Goal]) -> None:
        super().__init__()
        if not (isinstance(goals, list | tuple) and goals):
            raise UsageError(f"{type(self).__name__} needs a list of goals, not {goals!r}.")
        for goal in goals:
            require(goal, Goal, "Each goal", "a Goal, with a _target_ such as Approach")
        self.goals = list(goals)
        self.ongoing = any(goal.ongoing for goal in goals)
        self.ends = any(goal.ends for goal in goals) and not self.ongoing

    def verdicts(self, sensors: Sensors, memory: Memory, stage: Tensor | None = None) -> Any:
        """Each field's values for all goals. Those after `stage` have yet to begin."""
        verdicts = [
            goal(sensors, memory.of(str(place), None if stage is None else stage < place))
            for place, goal in enumerate(self.goals)
        ]
        *fields, shown = zip(*verdicts, strict=True)
        return *fields, sum(shown, ())

    def stacked(self, sensors: Sensors, memory: Memory, stage: Tensor | None = None) -> Any:
        """Each field as one tensor, with the goals along a first dimension."""
        *fields, shown = self.verdicts(sensors, memory, stage)
        blanks = [torch.zeros_like(memory.fresh)] * 2 + [torch.zeros(memory.fresh.shape)] * 2
        return *(
            torch.stack([blank if value is None else value for value in values])
            for values, blank in zip(fields, blanks, strict=True)
        ), shown


def combined(operation: Callable[[Tensor, Tensor], Tensor], *values: Tensor | None) -> Any:
    """Over those that are given. Leaving out zeros keeps a step's graph short."""
    given = [value for value in values if value is not None]
    return functools.reduce(operation, given) if given else None


class And(_Joined):
    """Pays the sum, is met when all are, and fails when any does."""

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        met, failed, reward, potential, shown = self.verdicts(sensors, memory)
        flags = combined(torch.logical_and, *met), combined(torch.logical_or, *failed)
        return Verdict(*flags, combined(torch.add, *reward), combined(torch.add, *potential), shown)


class Or(_Joined):
    """Pays the most, is met when any is, and fails when all do."""

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        met, failed, reward, potential, shown = self.stacked(sensors, memory)
        return Verdict(met.any(0), failed.all(0), reward.amax(0), potential.amax(0), shown)


class Then(_Joined):
    """The first goal that has not been met. The skill sees which one that is."""

    def forward(self, sensors: Sensors, memory: Memory) -> Verdict:
        stage, last = memory.get("stage").long(), len(self.goals) - 1
        *fields, shown = self.stacked(sensors, memory, stage)

        def at(values: Tensor, index: Tensor) -> Tensor:
            return values.gather(0, index.unsqueeze(0)).squeeze(0)

        met, failed, reward, potential = (at(field, stage) for field in fields)
        following = memory.set("stage", (stage + met).clamp_max(last))
        # Moving on must cost nothing: the potential carries over, and a goal keeps its last pay.
        potential = potential + memory.get("potential")
        memory.set("potential", potential - at(fields[-1], following))
        earned = memory.get("earned")
        memory.set("earned", earned + (following > stage) * reward)
        shown += tuple(following == place for place in range(last + 1))
        return Verdict(met & (stage == last), failed, reward + earned, potential, shown)

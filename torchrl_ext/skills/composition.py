"""Skills made of other skills."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Discrete
from numpy.typing import NDArray
from tensordict.utils import expand_as_right
from torch import Tensor

from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.skills.goals import Goal
from torchrl_ext.skills.learned import Learned
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.parts import require
from torchrl_ext.skills.skill import Context, Place, Skill
from torchrl_ext.skills.teacher import Teacher

SET_POINT = "set-point "


class _Composite(Skill):
    def __init__(self, skills: list[str]) -> None:
        super().__init__()
        are_names = isinstance(skills, list | tuple) and all(isinstance(s, str) for s in skills)
        if not are_names or len(set(skills)) < max(len(skills), 2):
            raise UsageError(f"skills must list two or more different names, not {skills!r}.")
        self.skills = self.uses = list(skills)


class _Switch(_Composite):
    """One of `skills` acts at each step. A skill starts afresh each time that it takes over."""

    def bind(self, place: Place, wire: Callable[[str, Place], Skill]) -> None:
        self.place = place
        self.parts.extend(wire(name, place) for name in self.skills)

    def dispatch(self, choice: Tensor, sensors: Sensors, memory: Memory) -> Tensor:
        before, options = memory.get("choice"), self.parts[: len(self.skills)]
        memory.set("choice", choice)
        outputs = [s.answer(sensors, memory, before != index) for index, s in enumerate(options)]
        if len({output.shape for output in outputs}) > 1:
            raise UsageError(f"The outputs of {', '.join(self.skills)} differ in size.")
        # A choice of no skill must not pass for a choice of the first.
        result = torch.full_like(outputs[0], torch.nan if outputs[0].is_floating_point() else -1)
        for index, output in enumerate(outputs):
            result = torch.where(expand_as_right(choice == index, output), output, result)
        return result

    def acting(self, kept: Mapping[str, NDArray[Any]], prefix: str = "") -> Any:
        prefix = f"{prefix}{self.name}/"
        names = [skill.acting(kept, prefix) for skill in self.parts[: len(self.skills)]]
        return np.select([kept[f"{prefix}choice"] == i for i in range(len(names))], names, "")


class Selector(_Switch):
    """The skill named `by`, learned or programmed, gives the index of the one that acts."""

    def __init__(self, skills: list[str], by: str) -> None:
        super().__init__(skills)
        if not isinstance(by, str) or by in skills:
            raise UsageError(f"by must name the skill that chooses among the others, not {by!r}.")
        self.uses = [*skills, by]

    def bind(self, place: Place, wire: Callable[[str, Place], Skill]) -> None:
        super().bind(place, wire)
        self.parts.append(wire(self.uses[-1], replace(place, space=Discrete(len(self.skills)))))

    def act(self, sensors: Sensors, memory: Memory) -> Tensor:
        return self.dispatch(self.parts[-1].answer(sensors, memory), sensors, memory)

    def context_of(self, index: int) -> Context:
        return (
            Context((), self.parts[:-1], self.dispatch) if index == len(self.skills) else Context()
        )


class Sequence(_Switch):
    """Each skill acts until its goal in `until` is met, or else until its teacher sees success.

    The last one goes on acting, unless they `repeat`.
    """

    def __init__(
        self, skills: list[str], until: Mapping[str, Goal] | None = None, repeat: bool = False
    ) -> None:
        super().__init__(skills)
        require(until, Mapping | None, "until", "a mapping from skills to goals")
        self.until, self.repeat = dict(until or {}), repeat
        for name in self.until.keys() - set(skills):
            raise unknown("skill in until:", name, skills)

    def bind(self, place: Place, wire: Callable[[str, Place], Skill]) -> None:
        super().bind(place, wire)
        self._judges = []
        for skill in self.parts if self.repeat else self.parts[:-1]:
            if skill.name in self.until:
                self._judges.append(Teacher(self.until[skill.name]))
            elif isinstance(skill, Learned) and skill.teacher.knows_success:
                self._judges.append(skill.teacher)
            else:
                raise UsageError(
                    f"Nothing says when {skill.name} is done. Give it a goal in until."
                )

    def act(self, sensors: Sensors, memory: Memory) -> Tensor:
        choice = before = memory.get("choice")
        for index, judge in enumerate(self._judges):
            seen = memory.of(f"until {index}", before != index).consult(
                judge, sensors=dict(sensors)
            )
            choice = choice + (seen["success"] & (before == index))
        return self.dispatch(choice.where(choice < len(self.skills), 0), sensors, memory)


class SkillGroup(_Composite):
    """Each skill's output is a set-point for those after it: a sensor that has the skill's name."""

    def bind(self, place: Place, wire: Callable[[str, Place], Skill]) -> None:
        self.place = place
        for index, name in enumerate(self.skills):
            given = (*place.set_points, *self.skills[:index])
            space = place.space if name == self.skills[-1] else None
            self.parts.append(wire(name, replace(place, space=space, set_points=given)))

    def act(self, sensors: Sensors, memory: Memory) -> Tensor:
        return self._carry(0, self.parts[0].answer(sensors, memory), sensors, memory)

    def _carry(self, index: int, output: Tensor, sensors: Sensors, memory: Memory) -> Tensor:
        for leader, follower in zip(self.parts[index:], self.parts[index + 1 :], strict=False):
            sensors = with_set_point(sensors, leader.name, output)
            memory.set(SET_POINT + leader.name, output)  # for the traces
            output = follower.answer(sensors, memory)
        return output

    def context_of(self, index: int) -> Context:
        followers = self.parts[index + 1 :]
        carry = functools.partial(self._carry, index) if followers else None
        return Context(self.parts[:index], followers, carry)

    def acting(self, kept: Mapping[str, NDArray[Any]], prefix: str = "") -> Any:
        names = [skill.acting(kept, f"{prefix}{self.name}/") for skill in self.parts]
        return functools.reduce(lambda a, b: np.char.add(np.char.add(a, " > "), b), names)


def with_set_point(sensors: Sensors, name: str, value: Tensor) -> Sensors:
    if name in sensors:
        raise UsageError(f"The set-point from the skill '{name}' would hide a sensor of that name.")
    return Sensors({**sensors, name: value})

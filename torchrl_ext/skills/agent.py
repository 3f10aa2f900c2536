"""An agent's declaration, and the modules that it makes."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tensordict import TensorDictBase
from torch import nn

from torchrl_ext import registry
from torchrl_ext.envs import Group
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.skills.goals import Goal
from torchrl_ext.skills.learned import Learned, Population
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.parts import blaming, built, described, require
from torchrl_ext.skills.senses import GIVEN, Senses
from torchrl_ext.skills.skill import Context, Place, Skill

TASK = "task"
"""The scenario that `env.scenario` alone makes."""


class Agent:
    """Named `skills`, of which the one that no other uses is in charge.

    `goal` judges the whole agent in its evaluation, and `settings` go to each learned skill.
    """

    def __init__(
        self,
        skills: Mapping[str, Any],
        sensors: Mapping[str, Any] | None = None,
        perceptors: Mapping[str, Any] | None = None,
        scenarios: Mapping[str, Any] | None = None,
        goal: Goal | Mapping[str, Any] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        sections = {"skills": skills, "sensors": sensors, "perceptors": perceptors}
        sections |= {"scenarios": scenarios, "settings": settings}
        for key, section in sections.items():
            require(section, Mapping | None, f"agent.{key}", "a mapping like {name: ...}")
            for name in section or () if key != "settings" else ():
                own = str(name).rpartition("/")[2] if key in ("sensors", "perceptors") else name
                if not (isinstance(own, str) and own.isidentifier()):
                    raise UsageError(f"agent.{key}: name '{name}' with letters, digits and _.")
                if own in GIVEN and key != "scenarios":
                    raise UsageError(f"agent.{key}: the name '{own}' is kept for the env's own.")
        self.config = described({k: v or {} for k, v in sections.items()} | {"goal": goal})
        if TASK in self.config["scenarios"]:
            raise UsageError(f"The scenario '{TASK}' is env.scenario. Give yours another name.")
        self.scenarios = {TASK: {}, **self.config["scenarios"]}
        self.skills = {name: self._build(name) for name in self.config["skills"]}
        self.learned = {n: s for n, s in self.skills.items() if isinstance(s, Learned)}
        self.top = self._find_top()

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Agent:
        registry.check_arguments(cls, "agent", **config)
        return cls(**config)

    def _build(self, name: str) -> Skill:
        with blaming(f"skill '{name}'"):
            skill = built(self.config["skills"][name])
            require(skill, Skill, "It", "a Skill, with a _target_ such as Learned or PID")
            for used in set(skill.uses) - self.config["skills"].keys():
                raise unknown("skill", used, self.config["skills"])
            if isinstance(skill, Learned):
                for used in {*map(str, (*skill.scenarios, *skill.lessons))} - self.scenarios.keys():
                    raise unknown("scenario", used, self.scenarios)
        skill.name = name
        return skill

    def _find_top(self) -> str:
        try:
            graphlib.TopologicalSorter({n: s.uses for n, s in self.skills.items()}).prepare()
        except graphlib.CycleError as error:
            cycle = " uses ".join(reversed(error.args[1]))
            raise UsageError(f"The skills form a cycle: {cycle}.") from None
        used = {name for skill in self.skills.values() for name in skill.uses}
        tops = [name for name in self.skills if name not in used]
        if len(tops) != 1:
            unused = f"no skill uses {' or '.join(tops)}" if tops else "there are no skills"
            raise UsageError(f"One skill must be in charge of all others, but {unused}.")
        for name in used:
            if isinstance(self.skills[name], Population):
                raise UsageError(f"The team '{name}' must be in charge, with no skill above it.")
        return tops[0]

    def wire(self, group: Group, trained: Mapping[str, Any]) -> Wired:
        """New modules for one group of the env, with the policies that are `trained`."""
        if group.takes_turns or list(group.actions) != [("action",)]:
            raise UsageError("Skills need agents that act at once, each with one array as action.")
        senses = Senses(*(_of_group(self.config[key], group) for key in ("sensors", "perceptors")))
        places: dict[str, Place] = {}

        def wire(name: str, place: Place) -> Skill:
            skill, first = self._build(name), places.setdefault(name, place)
            with blaming(f"skill '{name}'"):
                is_alike = (first.space, first.set_points) == (place.space, place.set_points)
                if isinstance(skill, Learned) and not is_alike:
                    raise UsageError("It is used twice, with other set-points or another output.")
                skill.bind(place, wire)
            return skill

        top = Place(group, group.action_space, (), senses.special_spaces(group), trained)  # type: ignore[arg-type]
        return Wired(group, senses, wire(self.top, top))


def _of_group(section: Mapping[str, Any], group: Group) -> dict[str, Any]:
    """A name like `group/name` is that group's alone."""
    own = {name.removeprefix(f"{group.name}/"): value for name, value in section.items()}
    return {name: built(value) for name, value in own.items() if "/" not in name}


class Route(NamedTuple):
    """A learned skill, and its context under each skill above it, from the top down."""

    pupil: Learned
    contexts: list[Context]

    @property
    def leaders(self) -> list[Skill]:
        return [leader for context in self.contexts for leader in context.leaders]

    @property
    def followers(self) -> list[Skill]:
        """All skills that act on the pupil's output."""
        return [skill for c in self.contexts for each in c.followers for skill in each.walk()]

    @property
    def needs(self) -> list[str]:
        """The skills that must be trained first."""
        return sorted({skill.name for skill in self.followers if isinstance(skill, Learned)})


class Wired(nn.Module):
    def __init__(self, group: Group, senses: Senses, top: Skill) -> None:
        super().__init__()
        self.group, self.senses, self.top = group, senses, top

    def sense(self, step: TensorDictBase, memory: Memory) -> Sensors:
        own = step[self.group.name] if self.group.agents else step
        given = own.select(*self.senses.reads, strict=False).to_dict()
        return Sensors(memory.of("senses").consult(self.senses, **given)["sensors"].items())

    def route(self, name: str) -> Route:
        """To the first place where the learned skill `name` is used."""
        skill, contexts = self.top, []
        while skill.name != name:
            holds = [any(inner.name == name for inner in part.walk()) for part in skill.parts]
            contexts.append(skill.context_of(holds.index(True)))
            skill = skill.parts[holds.index(True)]
        assert isinstance(skill, Learned)
        return Route(skill, contexts)

"""Skills that a recipe trains, for one agent or for a team."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import set_recurrent_mode

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Leaf, choices
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.models import Policy
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.skills.coach import Coach
from torchrl_ext.skills.goals import Goal
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.parts import require
from torchrl_ext.skills.skill import Place, Skill
from torchrl_ext.skills.teacher import Teacher
from torchrl_ext.training.transfer import adapted

_STEPS_A_RANDOM_ACTION_LASTS = 20


class Learned(Skill):
    """A policy that `recipe` trains under `teacher`, with `settings` for the recipe's keys.

    Each training episode has one of the named `scenarios`, once the `lessons` are passed. Until
    it is trained it acts at random, which is how a planner stands in while its controller learns.
    """

    place: Place

    def __init__(
        self,
        teacher: Teacher | Goal | None = None,
        recipe: str = "ppo",
        scenarios: Sequence[str] = (),
        lessons: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        require(recipe, str, "recipe", "a recipe's name")
        require(scenarios, list | tuple, "scenarios", "a list of names")
        require(lessons, list | tuple, "lessons", "a list of names")
        require(settings, Mapping | None, "settings", "a mapping like {frames: 50000}")
        self.teacher, self.coach = _teacher(teacher), Coach()
        self.recipe, self.scenarios, self.lessons = recipe, scenarios, lessons
        self.settings = dict(settings or {})
        self.policy: Policy | None = None

    def bind(self, place: Place, wire: Callable[[str, Place], Skill]) -> None:
        self.place, teacher = place, self.teacher
        teacher.special_spaces = dict(place.special_spaces)
        if teacher.sees:
            teacher.sees = [*teacher.sees, *(n for n in place.set_points if n not in teacher.sees)]
        own, needed = teacher.action_space, place.space
        if own is None and needed is None:
            raise UsageError("Its output is a set-point, so its teacher needs action=[low, high].")
        if not self.transforms_action and own and needed and choices(own) != choices(needed):
            raise UsageError(f"It acts in {own}, and must fit {needed}. Add a transform_action.")
        self.action_space: Leaf = own or needed  # type: ignore[assignment]
        if saved := place.trained.get(self.name):
            groups = [Group.rebuild(actor["group"]) for actor in saved["policy"]["actors"]]
            group = next(group for group in groups if group.name == place.group.name)
            self.policy = adapted(saved, [replace(group, state_space=None)])
        self._layout = ActionLayout(Group(self.action_space, self.action_space))

    @property
    def transforms_action(self) -> bool:
        return type(self.teacher).transform_action is not Teacher.transform_action

    def observe(self, sensors: Sensors, memory: Memory, **outcome: Tensor) -> TensorDictBase:
        """The teacher's step, with the env's own mask where the policy's choices are the env's."""
        seen = memory.of("teacher").consult(self.teacher, sensors=dict(sensors), **outcome)
        mask, flags = seen.get("action_mask", None), sum(choices(self.action_space))
        if mask is not None and mask.shape != (*seen.batch_size, flags):
            raise UsageError(f"The action mask needs {flags} flags for {self.action_space}.")
        if self.place.group.masked and self.place.drives_env and not self.transforms_action:
            seen["action_mask"] = sensors["action_mask"] & (True if mask is None else mask)
        return seen

    def act(self, sensors: Sensors, memory: Memory) -> Tensor:
        seen = self.observe(sensors, memory)
        if self.policy is None:
            return self.teacher.transform_action(sensors, self._at_random(seen, memory))
        (group,) = self.policy.groups
        step = TensorDict(batch_size=seen.batch_size[:1])
        for key in group.observed_keys:
            step[group.key(*key)] = sensors["active"] if key == ("active",) else seen[key]
        for key, shape in self.policy.memory_shapes.items():
            step[key] = memory.get("policy", torch.zeros(len(step), *shape))
            step["is_init"] = torch.zeros(len(step), 1, dtype=torch.bool)  # `get` has seen to it.
        with set_exploration_type(ExplorationType.DETERMINISTIC), set_recurrent_mode(False):
            self.policy(step)
        for key in self.policy.memory_shapes:
            memory.set("policy", step["next", *key])
        return self.teacher.transform_action(sensors, step[group.key("action")])

    def _at_random(self, seen: TensorDictBase, memory: Memory) -> Tensor:
        like = torch.zeros(*seen.batch_size, self._layout.size)
        drawn = self._layout.uniform(like, seen.get("action_mask", None))
        if "action_mask" not in seen:
            redraws = torch.rand(seen.batch_size) < 1 / _STEPS_A_RANDOM_ACTION_LASTS
            held = memory.get("action", drawn)
            drawn = memory.set("action", torch.where(expand_as_right(redraws, held), drawn, held))
        return self._layout.to_env(drawn)["action",]


class Population(Learned):
    """The agents of a group share one policy. `teacher` may be one for each group, by name."""

    shares_policy = True

    def __init__(
        self,
        teacher: Teacher | Goal | Mapping[str, Teacher | Goal] | None = None,
        coach: Coach | None = None,
        recipe: str = "mappo",
        scenarios: Sequence[str] = (),
        lessons: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        require(coach, Coach | None, "coach", "a Coach")
        by_group = teacher if isinstance(teacher, Mapping) else None
        common = None if isinstance(teacher, Mapping) else teacher
        super().__init__(common, recipe, scenarios, lessons, settings)
        self.by_group, self.coach = by_group, coach or self.coach
        self.settings["model.share_params"] = self.shares_policy

    def bind(self, place: Place, wire: Callable[[str, Place], Skill]) -> None:
        if not place.group.agents:
            raise UsageError(f"A {type(self).__name__} needs a multi-agent env. Use Learned.")
        if self.by_group is not None:
            if place.group.name not in self.by_group:
                raise unknown("teacher for the group", place.group.name, self.by_group)
            self.teacher = _teacher(self.by_group[place.group.name])
        super().bind(place, wire)


class CoordinatedSet(Population):
    """Each agent has a policy of its own, and all learn at once."""

    shares_policy = False


def _teacher(given: Any) -> Teacher:
    require(given, Teacher | Goal | None, "teacher", "a Teacher or a Goal, with a _target_")
    return given if isinstance(given, Teacher) else Teacher(given)

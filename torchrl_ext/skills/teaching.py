"""The two halves of an agent around the skill that is learning."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor

from torchrl_ext.envs.episodes import SUCCESS, TERMINATED
from torchrl_ext.envs.spaces import Key, as_key
from torchrl_ext.skills.agent import Wired
from torchrl_ext.skills.coach import Coach
from torchrl_ext.skills.composed import Stepwise, coached
from torchrl_ext.skills.composition import with_set_point
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.parts import blaming

SENSORS, TAUGHT = "sensors", "taught"


class _Half(Stepwise):
    def __init__(self, wired: Sequence[Wired], skill: str) -> None:
        super().__init__([own.group for own in wired])
        self.wired, self.routes = list(wired), [own.route(skill) for own in wired]
        self.coach, self.part = self.routes[0].pupil.coach, f"skill '{skill}'"


class Observing(_Half):
    """From the env's step to the pupil's: perceptors, the leaders' set-points, and the teacher."""

    shows_sensors = False

    def compute(self, step: TensorDictBase, memories: Mapping[str, Memory]) -> dict[Key, Tensor]:
        sensors, seen, outputs = {}, {}, dict[Key, Tensor]()
        for wired, route in zip(self.wired, self.routes, strict=True):
            group, memory = wired.group, memories[wired.group.name]
            own = wired.sense(step, memory)
            for leader in route.leaders:
                own = with_set_point(own, leader.name, leader.answer(own, memory.of("leaders")))
            action, reward = step[group.key("action")], step[group.key("reward")].squeeze(-1)
            with blaming(self.part):
                seen[group.name] = route.pupil.observe(own, memory, action=action, reward=reward)
            sensors[group.name] = own
            if self.shows_sensors:
                outputs |= {(SENSORS, group.name, name): value for name, value in own.items()}
        with blaming(f"the coach of {self.part}"):
            rewards, success, ends = self.coach(sensors, seen)
        for group in self.groups:
            shown = seen[group.name].select("observation", "action_mask", strict=False)
            shown["reward"] = rewards[group.name].float().unsqueeze(-1)
            active = sensors[group.name].get("active")
            for key, value in shown.items(True, True):
                if active is not None:
                    absent = torch.full_like(value, key == "action_mask")
                    value = value.where(expand_as_right(active[..., 0], value), absent)
                outputs[TAUGHT, *group.key(*as_key(key))] = value
        flags = {TERMINATED: ends, SUCCESS: success}
        return outputs | {(TAUGHT, *key): flag.unsqueeze(-1) for key, flag in flags.items()}


class Carrying(_Half):
    """From the pupil's action to the env's: the teacher's transform, then the frozen skills."""

    @property
    def is_needless(self) -> bool:
        return type(self.coach).transform_actions is Coach.transform_actions and not any(
            route.followers or route.pupil.teacher.action_space or route.pupil.transforms_action
            for route in self.routes
        )

    def compute(self, step: TensorDictBase, memories: Mapping[str, Memory]) -> dict[Key, Tensor]:
        sensors, actions = {}, {}
        for group, route in zip(self.groups, self.routes, strict=True):
            own, memory = Sensors(step[SENSORS, group.name].items()), memories[group.name]
            with blaming(self.part):
                output = route.pupil.teacher.transform_action(own, step[group.key("action")])
                output = route.pupil.fitted(output, memory)
            for depth, context in reversed(list(enumerate(route.contexts))):
                if context.carry:
                    output = context.carry(output, own, memory.of(str(depth)))
                for leader in context.leaders:  # Their set-points do not reach further out.
                    del own[leader.name]
            sensors[group.name], actions[group.name] = own, output
        return coached(self.wired, sensors, actions, memories)

"""A whole agent as one module, which collectors, `tx.load` and `export` run like any policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Arrays, Key, as_key
from torchrl_ext.models import Controller
from torchrl_ext.models.layers import module_list
from torchrl_ext.skills.agent import Agent, Wired
from torchrl_ext.skills.learned import Learned
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.parts import refusing_own_state

_STARTED = ("started",)
# A size that a sensor is unlikely to have, so that wrong broadcasting shows.
_REHEARSED_ROWS = 7


class Stepwise(Controller):
    """Gives `compute` a memory for each group. A rehearsal finds out what it keeps there."""

    def __init__(self, groups: Sequence[Group]) -> None:
        super().__init__()
        self.groups, self.memory_shapes = list(groups), {}

    def compute(self, step: TensorDictBase, memories: Mapping[str, Memory]) -> dict[Key, Tensor]:
        raise NotImplementedError

    def rehearse(self, example: Arrays) -> Arrays:
        """Set the keys from a step on the first row of `example`, and return its outputs."""
        rows = {k: torch.from_numpy(a[:1].repeat(_REHEARSED_ROWS, 0)) for k, a in example.items()}
        self.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]), refusing_own_state():
            outputs = self._outputs(TensorDict(rows, _REHEARSED_ROWS))
        self.memory_shapes = {
            k[1:]: tuple(v.shape[1:]) for k, v in outputs.items() if k[0] == "next"
        }
        self.in_keys, self.out_keys = [*example, *self.memory_shapes], list(outputs)
        return {key: value.numpy() for key, value in outputs.items()}

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        for key, value in self._outputs(step).items():
            step.set(key, value)
        return step

    def _outputs(self, step: TensorDictBase) -> dict[Key, Tensor]:
        # All memory is zero at an episode's start, so no caller has to say when that is.
        fresh = step.get(_STARTED, torch.zeros(len(step), 1)) == 0
        memories = {
            group.name: Memory(
                group.per_agent(fresh).squeeze(-1), dict(step.get(group.key("memory"), {}).items())
            )
            for group in self.groups
        }
        outputs = self.compute(step, memories)
        for group in self.groups:
            for name, value in memories[group.name].kept.items():
                outputs["next", *group.key("memory", name)] = value
                outputs["next", *_STARTED] = torch.ones(len(step), 1)
        return outputs


class Composed(Stepwise):
    """`trained` holds each learned skill's saved policy, and `example` an observation."""

    def __init__(
        self, agent: Agent, groups: Sequence[Group], trained: Mapping[str, Any], example: Arrays
    ) -> None:
        super().__init__(groups)
        self.wired = module_list(agent.wire(group, trained) for group in groups)
        self.action_keys = [group.key("action") for group in groups]
        keys = [group.key(*key) for group in groups for key in group.observed_keys]
        self._made_from = (agent, trained, {as_key(key): example[key][:1] for key in keys})
        self.rehearse(self._made_from[2])

    def compute(self, step: TensorDictBase, memories: Mapping[str, Memory]) -> dict[Key, Tensor]:
        sensors = {w.group.name: w.sense(step, memories[w.group.name]) for w in self.wired}
        return self.decide(sensors, memories)

    def decide(
        self, sensors: Mapping[str, Sensors], memories: Mapping[str, Memory]
    ) -> dict[Key, Tensor]:
        tops = {wired.group.name: wired.top for wired in self.wired}
        actions = {g: top.answer(sensors[g], memories[g].of("skills")) for g, top in tops.items()}
        return coached(self.wired, sensors, actions, memories)

    def describe(self) -> dict[str, Any]:
        agent, trained, example = self._made_from
        return {
            "kind": f"{__name__}:Composed",
            "agent": agent.config,
            "groups": [group.describe() for group in self.groups],
            "trained": trained,
            "example": {key: np.array(array) for key, array in example.items()},
        }

    @classmethod
    def rebuild(cls, description: Mapping[str, Any]) -> Composed:
        agent, groups = Agent.of(description["agent"]), map(Group.rebuild, description["groups"])
        return cls(agent, list(groups), description["trained"], description["example"])


def coached(
    wired: Sequence[Wired],
    sensors: Mapping[str, Sensors],
    actions: Mapping[str, Tensor],
    memories: Mapping[str, Memory],
) -> dict[Key, Tensor]:
    """The env's actions, once a team's coach has had its say."""
    if isinstance(top := wired[0].top, Learned):
        actions = top.coach.transform_actions(sensors, actions)
    return {
        own.group.key("action"): own.top.fitted(actions[own.group.name], memories[own.group.name])
        for own in wired
    }

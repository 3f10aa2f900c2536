"""Critics: modules that read a group's view and write one value per agent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from torchrl_ext.envs import Group
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.network import Network


class ValueCritic(TensorDictModuleBase):
    """V(s), as `state_value`. A centralised one sees the observations of the whole group."""

    def __init__(self, group: Group, model: Mapping[str, Any], centralized: bool = False) -> None:
        super().__init__()
        self.network = Network(group, model, 1, centralized=centralized, memory_key="value_memory")
        self.in_keys, self.out_keys = self.network.in_keys, ["state_value"]
        self.to(group.device)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        return view.set("state_value", self.network(view))


class QCritic(TensorDictModuleBase):
    """Q(s, a), as `state_action_value`, of an action as the actor gives it."""

    def __init__(self, group: Group, model: Mapping[str, Any]) -> None:
        super().__init__()
        self.network = Network(group, model, 1, extra=ActionLayout(group).size)
        self.in_keys, self.out_keys = [*self.network.in_keys, "action"], ["state_action_value"]
        self.to(group.device)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        return view.set("state_action_value", self.network(view, view.get("action")))

"""Critics: modules that read a group's view and write values for each agent.

Keyword arguments beyond those named, such as `hidden`, replace the `model` config's for the
critic alone, unless they are None.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase

from torchrl_ext.envs import Group
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.encoders import takes_whole
from torchrl_ext.models.network import Network


class _Critic(TensorDictModuleBase):
    def __init__(
        self,
        group: Group,
        model: Mapping[str, Any],
        out_key: str,
        outputs: int = 1,
        action_size: int = 0,
        /,
        centralized: bool = False,
        **changes: Any,
    ) -> None:
        super().__init__()
        config = {**model, **{key: value for key, value in changes.items() if value is not None}}
        if centralized and not changes.get("id") and _state_is_unlike_image(group, config["id"]):
            config |= {"id": "mlp", "image": config["id"]}
        if config["id"] != model["id"]:
            config["kwargs"] = changes.get("kwargs") or {}
        self.network = Network(
            group,
            config,
            outputs,
            extra=action_size,
            centralized=centralized,
            memory_key="value_memory",
        )
        self.takes_action = action_size > 0
        self.in_keys = [*self.network.in_keys, *(["action"] if self.takes_action else [])]
        self.out_keys = [out_key]
        self.to(group.device)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        action = view.get("action") if self.takes_action else None
        return view.set(self.out_keys[0], self.network(view, action))


def _state_is_unlike_image(group: Group, model_id: str) -> bool:
    """Whether the actor's model is made for an image, and the critic's input is something else."""
    seen = group.states | (group.observations if group.takes_turns or not group.states else {})
    return takes_whole(model_id, group.observations) and not takes_whole(model_id, seen)


class ValueCritic(_Critic):
    """V(s), as `state_value`. A `centralized` one sees the whole group, as `Network` describes."""

    def __init__(self, group: Group, model: Mapping[str, Any], **options: Any) -> None:
        super().__init__(group, model, "state_value", **options)


class QCritic(_Critic):
    """Q(s, a) or its `quantiles`, as `state_action_value`, of an action as the actor gives it."""

    def __init__(
        self, group: Group, model: Mapping[str, Any], quantiles: int = 1, **options: Any
    ) -> None:
        size = ActionLayout(group).size
        super().__init__(group, model, "state_action_value", quantiles, size, **options)


class DiscreteQCritic(_Critic):
    """Q(s, a) of every action at once, as `action_value`."""

    def __init__(self, group: Group, model: Mapping[str, Any], **options: Any) -> None:
        super().__init__(
            group, model, "action_value", ActionLayout.one_choice(group).logits, **options
        )

"""From the values of a group's agents to the value of the team."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor
from torchrl.modules import QMixer

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import shape_of
from torchrl_ext.errors import UsageError
from torchrl_ext.models.encoders import ObservationEncoder


class Mixer(TensorDictModuleBase):
    """Adds up the values (`vdn`), or mixes them monotonically by the state (`qmix`).

    An env with no global state gives the mixer the observations of the active agents instead.
    """

    def __init__(self, group: Group, model: Mapping[str, Any], kind: str, width: int) -> None:
        super().__init__()
        if not group.agents or group.takes_turns:
            raise UsageError(f"{kind} needs several agents that act at once. Use iql_marl or dqn.")
        leaves = group.states or group.observations
        self._shapes = {key: shape_of(leaf) for key, leaf in leaves.items()}
        self._sees_state, self.mix = bool(group.states), None
        self.in_keys = list(leaves)
        self.out_keys: list[str] = []
        if kind == "qmix":
            self.encoder = ObservationEncoder(leaves, {**model, "id": "mlp", "kwargs": {}})
            size = self.encoder.size * (1 if self._sees_state else len(group.agents))
            self.mix = QMixer((size,), width, len(group.agents), "cpu")
        self.to(group.device)

    def team_value(self, values: Tensor, view: TensorDictBase, counted: Tensor) -> Tensor:
        """`[..., 1]` from `values[..., agents, 1]`, of which only the `counted` matter."""
        values = torch.where(counted, values, 0)
        if self.mix is None:
            return values.sum(-2)
        features = self.encoder([view[key].reshape(-1, *s) for key, s in self._shapes.items()])
        if not self._sees_state and (active := view.get("active", None)) is not None:
            features = torch.where(active.reshape(-1, 1), features, 0)
        # At unit length. A longer state makes weights so large that small rewards drown in noise.
        state = features / self.mix.state_dim**0.5
        return self.mix.mix(values.contiguous(), state.contiguous())

"""The network inside every actor and critic, which serves all the agents of a group."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import recurrent_mode

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, shape_of
from torchrl_ext.errors import UsageError
from torchrl_ext.models.encoders import is_team_model
from torchrl_ext.models.layers import module_list
from torchrl_ext.models.positions import find_position
from torchrl_ext.models.trunk import Inputs, Layout, Trunk


class Network(nn.Module):
    """Maps a group's view, and `extra` features such as an action, to `outputs` per agent.

    Several `outputs` come from separate streams, side by side. A centralised network sees the
    global state, or else all observations, and every agent's `extra`. An agent's outputs pass
    gradients to its own `extra` alone, so that no agent learns to act for another's value. Where
    agents take turns, it sees the state beside the mover's own observation.

    With `model.memory` it starts from the state under `memory_key`, or else from zeros, and
    writes the new one under `next`. In TorchRL's recurrent mode the view's last batch dimension
    is time, and if the view has a `previous` one, memory first runs over that one's first step.
    No gradient flows back into the steps that the view flags as `burns_in`.
    """

    def __init__(
        self,
        group: Group,
        config: Mapping[str, Any],
        outputs: int | Sequence[int],
        *,
        extra: int = 0,
        centralized: bool = False,
        head_gain: float = 1.0,
        memory_key: str = "memory",
    ) -> None:
        super().__init__()
        self.memory_key, self._shape = memory_key, group.shape
        self.agents = len(group.agents) or 1
        trunks = 1 if config["share_params"] else self.agents
        is_team = is_team_model(config["id"])
        if is_team:
            _refuse_unfit_team(group, config)
        self._position = find_position(group, config.get("position")) if is_team else None
        centralized = centralized and bool(group.agents) and not is_team
        self.is_joint = centralized and not group.takes_turns
        self._sees_state = self.is_joint and bool(group.states)
        leaves = group.observations | (group.states if centralized else {})
        if self.is_joint:
            leaves = group.states or leaves
            observed = 1 if self._sees_state else self.agents
            # One pass of a shared trunk gives every agent its own outputs.
            heads = self.agents if trunks == 1 else 1
            layout = Layout(self.agents, observed, self.agents * group.may_be_inactive, heads)
        else:
            ids = self.agents if config.get("agent_ids") and trunks == 1 else 0
            size = len(self._position.indices) if self._position else 0
            layout = Layout(flags=ids, position_size=size)
        self.trunks = module_list(
            Trunk(leaves, config, layout, extra, outputs, head_gain) for _ in range(trunks)
        )
        self._sees_others = self.is_joint or is_team
        self._ranks = {key: len(shape_of(leaf)) for key, leaf in leaves.items()}
        memory = self.trunks[0].memory
        self.memory_shape = (*group.shape, memory.state_size) if memory else None
        self._reads_active = group.may_be_inactive and bool(self.is_joint or is_team or memory)
        self.in_keys: list[Key] = [*leaves, *[("active",)] * self._reads_active]
        if memory:
            self.in_keys += [(memory_key,), ("is_init",), ("previous",)]

    def forward(self, view: TensorDictBase, extra: Tensor | None = None) -> Tensor:
        (first_key, first_rank), *_ = self._ranks.items()
        first = view[first_key]
        has_agents = bool(self._shape) and not self._sees_state
        batch = first.shape[: first.ndim - first_rank - has_agents]
        steps = view.batch_size[-1] if self.memory_shape and recurrent_mode() else 1
        previous = view.get("previous", None) if self.memory_shape else None

        def shaped(tensor: Tensor | None, has_agents: bool = bool(self._shape)) -> Any:
            if tensor is None:
                return None
            agents = self.agents if has_agents else 1
            return tensor.reshape(-1, steps, agents, *tensor.shape[len(batch) + has_agents :])

        def observed(key: Key, has_agents: bool) -> Tensor:
            own = shaped(view[key], has_agents)
            if previous is None:
                return own
            return torch.cat([shaped(previous[key], has_agents)[:, :1], own], 1)

        arrays = {key: observed(key, has_agents) for key in self._ranks}
        active = observed(("active",), True) if self._reads_active else None
        positions = self._position.of(arrays) if self._position else None
        inputs = Inputs(list(arrays.values()), shaped(extra), active, positions)
        if previous is not None:
            inputs = inputs._replace(memory=shaped(previous.get(self.memory_key, None)))
        elif self.memory_shape:
            keys = (self.memory_key, "is_init", "burns_in")
            memory, is_init, burns_in = (shaped(view.get(key, None)) for key in keys)
            inputs = inputs._replace(memory=memory, is_init=is_init, burns_in=burns_in)

        output, memory = self._through_trunks(inputs, steps)
        if self.memory_shape:
            memory = memory.expand(-1, -1, self.agents, -1).reshape(*batch, *self._shape, -1)
            view.set(("next", self.memory_key), memory)
        return output.reshape(*batch, *self._shape, -1)

    def _through_trunks(self, inputs: Inputs, steps: int) -> tuple[Tensor, Tensor]:
        if len(self.trunks) > 1:
            parts = [t(inputs.of_agent(i, self.is_joint), steps) for i, t in enumerate(self.trunks)]
            output, memory = (torch.cat(each, 2) for each in zip(*parts, strict=True))
            return output, memory
        (trunk,), agents = self.trunks, self.agents
        inputs = inputs.with_memory_of(0) if self.is_joint else inputs
        if not (self._sees_others and inputs.extra is not None and inputs.extra.requires_grad):
            return trunk(inputs, steps)
        outputs, memories = trunk(inputs.once_for_each(agents), steps)
        outputs = outputs.reshape(agents, len(inputs.extra), steps, agents, -1)
        return outputs.diagonal(dim1=0, dim2=3).movedim(-1, 2), memories[: len(inputs.extra)]


def _refuse_unfit_team(group: Group, config: Mapping[str, Any]) -> None:
    if not group.agents or group.takes_turns:
        raise UsageError(f"The model {config['id']} needs several agents that act at once.")
    if not config["share_params"]:
        raise UsageError(f"The model {config['id']} needs model.share_params=true.")

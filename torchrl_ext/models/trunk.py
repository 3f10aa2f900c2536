"""One set of a network's weights: encoder, body, optional memory, linear head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from torchrl_ext.envs.spaces import Key, Leaf
from torchrl_ext.models.encoders import ObservationEncoder, build_body, build_model, is_team_model
from torchrl_ext.models.layers import Streams, linear
from torchrl_ext.models.memory import Memory

_STREAM_WIDTH = 64


class Inputs(NamedTuple):
    """Each of shape `[rows, steps, agents, ...]`. A global state has one agent."""

    arrays: list[Tensor]
    extra: Tensor | None = None
    active: Tensor | None = None
    positions: Tensor | None = None
    memory: Tensor | None = None
    is_init: Tensor | None = None
    burns_in: Tensor | None = None

    def of_agent(self, agent: int, sees_all: bool) -> Inputs:
        mine = self.with_memory_of(agent)
        if sees_all:
            return mine._replace(extra=self._extra_moved_by(agent))
        arrays = [_own(array, agent) for array in self.arrays]
        extra, active = _own(self.extra, agent), _own(self.active, agent)
        return mine._replace(arrays=arrays, extra=extra, active=active)

    def with_memory_of(self, agent: int) -> Inputs:
        memory, is_init, burns_in = (
            _own(each, agent) for each in (self.memory, self.is_init, self.burns_in)
        )
        return self._replace(memory=memory, is_init=is_init, burns_in=burns_in)

    def once_for_each(self, agents: int) -> Inputs:
        """All rows again for each agent, with only its own `extra` open to gradients."""

        def repeated(tensor: Any) -> Any:
            return None if tensor is None else torch.cat([tensor] * agents)

        extra = torch.cat([self._extra_moved_by(agent) for agent in range(agents)])
        return Inputs(list(map(repeated, self.arrays)), extra, *map(repeated, self[2:]))

    def _extra_moved_by(self, agent: int) -> Any:
        if self.extra is None or not self.extra.requires_grad:
            return self.extra
        is_own = torch.arange(self.extra.shape[2], device=self.extra.device) == agent
        return torch.where(is_own.unsqueeze(-1), self.extra, self.extra.detach())


def _own(tensor: Tensor | None, agent: int) -> Any:
    return None if tensor is None else tensor[:, :, agent : agent + 1]


class Layout(NamedTuple):
    """How a trunk meets a group. By default it takes one agent at a time."""

    joined: int = 0
    """How many agents' inputs it takes side by side, if it takes them all at once."""
    observed: int = 1
    """For how many of those there is an observation."""
    flags: int = 0
    """How many flags it appends: which of the joined agents are active, or else which one it is."""
    heads: int = 1
    position_size: int = 0


class Trunk(nn.Module):
    def __init__(
        self,
        leaves: Mapping[Key, Leaf],
        config: Mapping[str, Any],
        layout: Layout,
        extra: int,
        outputs: int | Sequence[int],
        head_gain: float,
    ) -> None:
        super().__init__()
        self.layout, self.is_team = layout, is_team_model(config["id"])
        width = (config["hidden"] or [_STREAM_WIDTH])[-1]
        config = {**config, "position_size": layout.position_size}
        if not (isinstance(outputs, int) or self.is_team):
            config["hidden"] = list(config["hidden"])[:-1]  # Streams take that layer's place.
        self.encoder = ObservationEncoder(leaves, config)
        # Memory holds only what was observed, since a critic is asked about actions never taken.
        self.joins_late = bool(extra and config["memory"])
        extra *= layout.joined or 1
        size = layout.observed * self.encoder.size + layout.flags + extra * (not self.joins_late)
        self.body: nn.Module = nn.Identity()
        if not self.encoder.includes_body:
            self.body, size = build_body(size, config)
        elif size > self.encoder.size:
            self.body, size = build_model("mlp", (size,), config)
        self.memory = None
        if config["memory"]:
            self.memory = Memory(config["memory"], size, config["memory_size"])
            size = self.memory.size
        if self.joins_late:
            name = config["id"] if self.is_team else "mlp"
            self.joined, size = build_model(name, (size + extra,), config)
        style = (config["init"], config["noisy"])
        self.head: Any
        if isinstance(outputs, int):
            self.head = linear(size, outputs * layout.heads, *style, head_gain)
        else:
            self.head = Streams(size, width, outputs, *style)

    def forward(self, inputs: Inputs, steps: int) -> tuple[Tensor, Tensor]:
        """Outputs and memories, for the last `steps` steps."""
        rows, length, agents = inputs.arrays[0].shape[:3]
        passes = 1 if self.layout.joined else agents
        features = self.encoder([array.flatten(0, 2) for array in inputs.arrays])
        if self.layout.joined and agents == self.layout.joined:
            features = _of_active(features.reshape(rows, length, agents, -1), inputs)
        features = features.reshape(rows * length * passes, -1)
        if self.layout.flags:
            features = torch.cat([features, self._flags(inputs, features)], -1)
        if not self.joins_late:
            features = self._with_extra(features, inputs)
        memory = features = self._through(self.body, features, inputs, length)
        if self.memory is not None:
            memory = self._remember(features.reshape(rows, length, passes, -1), inputs)
            memory = memory[-steps:].unflatten(1, (rows, passes)).transpose(0, 1).flatten(0, 2)
            features = memory[:, : self.memory.size]
        if self.joins_late:
            features = self._through(self.joined, self._with_extra(features, inputs), inputs, steps)
        shape = (rows, steps, passes, -1)
        return self.head(features).reshape(shape), memory.reshape(shape)

    def _flags(self, inputs: Inputs, features: Tensor) -> Tensor:
        if self.layout.joined and inputs.active is not None:
            return inputs.active.reshape(len(features), -1).float()
        agents = self.layout.flags
        return torch.eye(agents, device=features.device).repeat(len(features) // agents, 1)

    def _with_extra(self, features: Tensor, inputs: Inputs) -> Tensor:
        if inputs.extra is None:
            return features
        extra = _of_active(inputs.extra, inputs).reshape(len(features), -1)
        # In an ensemble, these zeros give each member its own input. Otherwise torch folds the
        # members' first layers into one product, and transposes all that follows.
        return torch.cat([features, extra], -1) + torch.zeros_like(self.head.bias[:1])

    def _through(self, model: nn.Module, features: Tensor, inputs: Inputs, steps: int) -> Tensor:
        if not self.is_team:
            return model(features)
        rows, _, agents = inputs.arrays[0].shape[:3]
        features = _of_active(features.reshape(rows, steps, agents, -1), inputs).flatten(0, 1)
        present = features.new_ones(features.shape[:2], dtype=torch.bool)
        if inputs.active is not None:
            present = inputs.active[:, -steps:].reshape(present.shape)
        positions = inputs.positions
        if positions is not None:
            positions = _of_active(positions[:, -steps:], inputs).flatten(0, 1)
        return model(features, present, positions).flatten(0, 1)

    def _remember(self, features: Tensor, inputs: Inputs) -> Tensor:
        assert self.memory is not None

        def by_time(tensor: Tensor | None) -> Any:
            return None if tensor is None else tensor.transpose(0, 1).flatten(1, 2)

        rows, _, passes, _ = features.shape
        if inputs.memory is None:
            first = features.new_zeros(rows * passes, self.memory.state_size)
        else:
            first = inputs.memory[:, 0].flatten(0, 1)
        active = None if self.layout.joined else inputs.active
        flags = map(by_time, (inputs.is_init, active, inputs.burns_in))
        return self.memory(by_time(features), first, *flags)


def _of_active(values: Tensor, inputs: Inputs) -> Tensor:
    """`values` of the latest steps, with zeros for the agents that are not there."""
    if inputs.active is None:
        return values
    return torch.where(inputs.active[:, -values.shape[1] :], values, 0)

"""Models over a set of agents. They do not depend on the agents' order or number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.models.bodies import MLP

_TOPOLOGIES = ("full", "radius", "nearest")


class TeamModel(nn.Module):
    """Maps `features[batch, agents, *in_shape]` to `[batch, agents, features]`.

    `forward` also gets `present[batch, agents]`, and `positions[batch, agents, :]` or None.
    """


class _Exchange(TeamModel):
    """Each agent is embedded, hears from the others, and passes both through the later layers."""

    def __init__(
        self,
        in_shape: Sequence[int],
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        init: str = "default",
    ) -> None:
        super().__init__()
        if not hidden:
            raise UsageError(f"{type(self).__name__} needs at least one layer in model.hidden.")
        self.width, *later = hidden
        self.embed = MLP(in_shape, [self.width], activation, init)
        self.combine = MLP([2 * self.width], later or [self.width], activation, init)

    def forward(self, features: Tensor, present: Tensor, positions: Tensor | None) -> Tensor:
        own = self.embed(features.flatten(0, 1)).unflatten(0, present.shape)
        heard = self.hear(own, present, positions)
        return self.combine(torch.cat([own, heard], -1).flatten(0, 1)).unflatten(0, present.shape)

    def hear(self, own: Tensor, present: Tensor, positions: Tensor | None) -> Tensor:
        """Each agent hears those that are present, and itself."""
        raise NotImplementedError


class DeepSets(_Exchange):
    """Hears the mean of all agents (Zaheer et al., 2017)."""

    def hear(self, own: Tensor, present: Tensor, positions: Tensor | None) -> Tensor:
        present = present.unsqueeze(-1)
        total = torch.where(present, own, 0).sum(1, keepdim=True) + torch.where(present, 0, own)
        return total / (present.sum(1, keepdim=True) + ~present)


class Attention(_Exchange):
    """Hears the others through multi-head self-attention (Vaswani et al., 2017)."""

    def __init__(
        self,
        in_shape: Sequence[int],
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        init: str = "default",
        heads: int = 4,
    ) -> None:
        super().__init__(in_shape, hidden, activation, init)
        if not _is_count(heads) or self.width % heads:
            raise UsageError(f"heads={heads} must divide the first hidden size, {self.width}.")
        self.heads, self.project = heads, nn.Linear(self.width, 3 * self.width)

    def hear(self, own: Tensor, present: Tensor, positions: Tensor | None) -> Tensor:
        # Torch's fused attention has no rule for an ensemble of critics.
        parts = self.project(own).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind()
        scores = query @ key.mT / query.shape[-1] ** 0.5
        weights = torch.where(_audible(present).unsqueeze(1), scores, -torch.inf).softmax(-1)
        return (weights @ value).transpose(1, 2).flatten(2)


class GraphNetwork(_Exchange):
    """Hears the mean message of its neighbours (Gilmer et al., 2017).

    They are all agents, those within `radius`, or the `neighbours` nearest and any tied with
    them. With `model.position`, a message also depends on where its speaker is from its listener.
    """

    def __init__(
        self,
        in_shape: Sequence[int],
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        init: str = "default",
        topology: str = "full",
        radius: float = 1.0,
        neighbours: int = 3,
        position_size: int = 0,
    ) -> None:
        super().__init__(in_shape, hidden, activation, init)
        if topology not in _TOPOLOGIES:
            raise unknown("topology", topology, _TOPOLOGIES)
        if topology != "full" and not position_size:
            raise UsageError(f"topology={topology} needs positions, as in model.position=[0,1].")
        if not (_is_count(neighbours) and isinstance(radius, int | float) and radius > 0):
            raise UsageError(f"radius={radius} and neighbours={neighbours} must be positive.")
        self.topology, self.radius, self.neighbours = topology, radius, neighbours
        self.ends = nn.Linear(self.width, 2 * self.width)
        self.offset = nn.Linear(position_size, self.width, bias=False) if position_size else None

    def hear(self, own: Tensor, present: Tensor, positions: Tensor | None) -> Tensor:
        listener, speaker = self.ends(own).chunk(2, -1)
        audible = _audible(present)
        if self.offset is not None and positions is not None:
            place = self.offset(positions)
            listener, speaker = listener - place, speaker + place
            audible = self.edges(audible, positions)
        messages, heard = (listener.unsqueeze(2) + speaker.unsqueeze(1)).relu(), audible[..., None]
        return torch.where(heard, messages, 0).sum(2) / heard.sum(2)

    def edges(self, audible: Tensor, positions: Tensor) -> Tensor:
        if self.topology == "full":
            return audible
        distances = (positions.unsqueeze(1) - positions.unsqueeze(2)).norm(dim=-1)
        if self.topology == "radius":
            return audible & (distances <= self.radius)
        count = min(self.neighbours + 1, distances.shape[-1])  # The nearest is the agent itself.
        nearest = torch.where(audible, distances, torch.inf).topk(count, largest=False).values
        return audible & (distances <= nearest[..., -1:])


def _audible(present: Tensor) -> Tensor:
    """`[batch, listener, speaker]`, with the listener itself, so that no row is empty."""
    itself = torch.eye(present.shape[1], dtype=torch.bool, device=present.device)
    return present.unsqueeze(1) | itself


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and value > 0

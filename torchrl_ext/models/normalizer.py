"""Running statistics. They change only when told to, so acting and evaluating never move them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import torch
from gymnasium.spaces import Box
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor, nn

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, Leaf, choice_sizes, is_image
from torchrl_ext.models.layers import module_list
from torchrl_ext.models.positions import Position

CLIP = 10.0


def var_mean(values: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    """Over the first dimension, of the values where `counted` is set. Zeros if it never is."""
    count = counted.sum(0).clamp_min(1)
    mean = torch.where(counted, values, 0).sum(0) / count
    return torch.where(counted, values - mean, 0).square().sum(0) / count, mean


class RunningMoments(nn.Module):
    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self, shape: tuple[int, ...] = ()) -> None:
        super().__init__()
        # In float32, late batches would be too small a share to move the sums.
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.ones(shape, dtype=torch.float64))

    def update(self, values: Tensor, counted: Tensor | None = None) -> None:
        """`counted` has one flag for each of `values`."""
        values = values.reshape(-1, *self.mean.shape).to(self.mean)
        added: Tensor | int
        if counted is None:
            added, (variance, mean) = len(values), torch.var_mean(values, 0, correction=0)
        else:
            added = counted.sum()
            variance, mean = var_mean(values, expand_as_right(counted.flatten(), values))
        self.count += added
        share = added / self.count.clamp_min(1)
        shift = mean - self.mean
        self.mean += share * shift
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)

    @property
    def std(self) -> Tensor:
        return (self.variance + 1e-8).sqrt().float()

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean.float()) / self.std).clamp(-CLIP, CLIP)


class ObservationNormalizer(nn.Module):
    """Standardises a view's real-valued observations and state.

    It leaves alone images, choices and the `position`, whose distances must keep their meaning.
    """

    is_position: Tensor

    def __init__(self, group: Group, enabled: bool, position: Position | None = None) -> None:
        super().__init__()
        observed, states = (_real(group.observations), _real(group.states)) if enabled else ({}, {})
        self._keys = [*observed, *states]
        self._per_agent = self._keys if group.takes_turns else list(observed)
        self.moments = module_list(map(RunningMoments, observed.values()))
        self.state_moments = module_list(map(RunningMoments, states.values()))
        self._position_key = None
        if position and position.key in observed:
            self._position_key = position.key
            flags = torch.zeros(observed[position.key], dtype=torch.bool)
            flags[position.indices] = True
            self.register_buffer("is_position", flags, persistent=False)
        self.to(group.device)

    def _by_key(self) -> Iterator[tuple[Key, RunningMoments]]:
        return zip(self._keys, [*self.moments, *self.state_moments], strict=True)

    def update(self, view: TensorDictBase) -> None:
        active = view.get("active", None)
        for key, moments in self._by_key():
            moments.update(view.get(key), active if key in self._per_agent else None)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        """A shallow copy of `view` with this step's and the next step's observations scaled."""
        view = view.copy()
        for key, moments in self._by_key():
            for where in (key, ("next", *key)):
                if (values := view.get(where, None)) is not None:
                    scaled = moments(values)
                    if key == self._position_key:
                        scaled = torch.where(self.is_position, values, scaled)
                    view.set(where, scaled)
        return view


def _real(leaves: Mapping[Key, Leaf]) -> dict[Key, tuple[int, ...]]:
    return {
        key: leaf.shape
        for key, leaf in leaves.items()
        if isinstance(leaf, Box) and choice_sizes(leaf) is None and not is_image(leaf)
    }

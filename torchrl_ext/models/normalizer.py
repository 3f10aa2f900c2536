"""Running statistics. They change only when told to, so acting and evaluating never move them."""

from __future__ import annotations

import torch
from gymnasium.spaces import Box
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import choice_sizes, is_image
from torchrl_ext.models.layers import module_list

CLIP = 10.0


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

    def update(self, values: Tensor) -> None:
        values = values.reshape(-1, *self.mean.shape).to(self.mean)
        self.count += len(values)
        share = len(values) / self.count
        variance, mean = torch.var_mean(values, 0, correction=0)
        shift = mean - self.mean
        self.mean += share * shift
        self.variance.lerp_(variance + (1 - share) * shift.square(), share)

    @property
    def std(self) -> Tensor:
        return (self.variance + 1e-8).sqrt().float()

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean.float()) / self.std).clamp(-CLIP, CLIP)


class ObservationNormalizer(nn.Module):
    """Standardises a view's real-valued observations, leaving images and choices alone."""

    def __init__(self, group: Group, enabled: bool) -> None:
        super().__init__()
        shapes = {
            key: leaf.shape
            for key, leaf in group.observations.items()
            if enabled
            and isinstance(leaf, Box)
            and choice_sizes(leaf) is None
            and not is_image(leaf)
        }
        self.keys = list(shapes)
        self.moments = module_list(RunningMoments(shape) for shape in shapes.values())
        self.to(group.device)

    def update(self, view: TensorDictBase) -> None:
        for key, moments in zip(self.keys, self.moments, strict=True):
            moments.update(view.get(key))

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        """A shallow copy of `view` with this step's and the next step's observations scaled."""
        view = view.copy()
        for key, moments in zip(self.keys, self.moments, strict=True):
            for where in (key, ("next", *key)):
                if (values := view.get(where, None)) is not None:
                    view.set(where, moments(values))
        return view

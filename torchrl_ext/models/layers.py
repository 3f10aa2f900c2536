"""Layers that the built-in models share."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torchrl.envs import ExplorationType, exploration_type
from torchrl.modules import BatchRenorm1d


def module_list[Module: nn.Module](modules: Iterable[Module]) -> Sequence[Module]:
    """An `nn.ModuleList` whose members keep their type."""
    return cast(Sequence[Module], nn.ModuleList(modules))


def initialized[Layer: (nn.Linear, nn.Conv2d)](
    layer: Layer, init: str, gain: float = math.sqrt(2)
) -> Layer:
    if init == "orthogonal":
        nn.init.orthogonal_(layer.weight, gain)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return layer


def linear(
    inputs: int, outputs: int, init: str, noisy: bool, gain: float = math.sqrt(2)
) -> nn.Linear:
    return initialized((NoisyLinear if noisy else nn.Linear)(inputs, outputs), init, gain)


class NoisyLinear(nn.Linear):
    """Factorised noise (Fortunato et al., 2018), drawn anew while training or exploring.

    TorchRL's layer keeps its noise in buffers, and inside a loss it uses none, so that its
    widths never learn.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, 0.5 / math.sqrt(inputs)))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, 0.5 / math.sqrt(inputs)))

    def forward(self, features: Tensor) -> Tensor:
        if not self.training and exploration_type() != ExplorationType.RANDOM:
            return super().forward(features)
        noise = torch.randn(self.in_features + self.out_features, device=features.device)
        before, after = (noise.sign() * noise.abs().sqrt()).split(self.weight.shape[::-1])
        weight = self.weight + self.weight_sigma * after.outer(before)
        return nn.functional.linear(features, weight, self.bias + self.bias_sigma * after)


class Dropout(nn.Dropout):
    """For a small chance, draws which values to drop instead of a number for every value.

    At DroQ's one in a hundred, those numbers would take longer than the layers themselves.
    """

    def forward(self, features: Tensor) -> Tensor:
        count = features.numel()
        if not self.training or self.p > 0.1 or count * self.p < 100:
            return super().forward(features)
        draws = round(math.log1p(-self.p) / math.log1p(-1 / count))  # Some hit the same value.
        dropped = torch.randint(count, (draws,), device=features.device)
        scale = torch.full((count,), 1 / (1 - self.p), device=features.device)
        return features * scale.scatter(0, dropped, 0).view(features.shape)


class BatchRenorm(BatchRenorm1d):
    """With CrossQ's settings: plain batch statistics for the first 100,000 steps."""

    def __init__(self, features: int) -> None:
        super().__init__(features, momentum=0.01, eps=1e-3, warmup_steps=100_000)

    def forward(self, features: Tensor) -> Tensor:
        result = super().forward(features)
        if self.training:  # The parent's clamp is not in place, so its corrections grow for ever.
            self.num_batches_tracked.sub_((self.num_batches_tracked > self.warmup_steps).long())
        return result


@contextlib.contextmanager
def running_statistics(network: nn.Module) -> Iterator[None]:
    """For a network that a step uses but does not train.

    On the batch's own statistics a critic's mean value is constant, and tells an actor nothing.
    """
    kinds = (nn.modules.batchnorm._BatchNorm, BatchRenorm1d)
    layers = [layer for layer in network.modules() if isinstance(layer, kinds) and layer.training]
    for layer in layers:
        layer.eval()
    try:
        yield
    finally:
        for layer in layers:
            layer.train()


class Streams(nn.Module):
    """A head whose outputs come in parts, each from a hidden layer of its own."""

    def __init__(
        self, inputs: int, width: int, parts: Sequence[int], init: str, noisy: bool
    ) -> None:
        super().__init__()
        self.streams = nn.ModuleList(
            nn.Sequential(
                linear(inputs, width, init, noisy), nn.ReLU(), linear(width, size, init, noisy, 1)
            )
            for size in parts
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([stream(features) for stream in self.streams], -1)

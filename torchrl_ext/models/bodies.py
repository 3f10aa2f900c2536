"""The built-in models. Each maps `[batch, *in_shape]` to `[batch, features]`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

from torch import nn

from torchrl_ext.errors import UsageError

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}
Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


def initialized(layer: Layer, init: str, gain: float = math.sqrt(2)) -> Layer:
    if init == "orthogonal":
        nn.init.orthogonal_(layer.weight, gain)  # type: ignore[arg-type]
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    return layer


class MLP(nn.Sequential):
    def __init__(
        self,
        in_shape: Sequence[int],
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        init: str = "default",
    ) -> None:
        layers: list[nn.Module] = [nn.Flatten()]
        for inputs, outputs in itertools.pairwise((math.prod(in_shape), *hidden)):
            layers += [initialized(nn.Linear(inputs, outputs), init), ACTIVATIONS[activation]()]
        super().__init__(*layers)


class CNN(nn.Sequential):
    """The network of Mnih et al. (2015), or a shallower one for images too small for it."""

    def __init__(self, in_shape: Sequence[int], init: str = "default") -> None:
        if len(in_shape) != 3:
            raise UsageError(
                f"A CNN needs an image, not an observation of shape {tuple(in_shape)}."
            )
        channels, height, width = in_shape
        if min(height, width) >= 36:
            plan, features = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512
        else:
            plan, features = [(16, 3, 2 if min(height, width) >= 16 else 1), (32, 3, 1)], 128
        layers: list[nn.Module] = []
        for filters, kernel, stride in plan:
            layers += [initialized(nn.Conv2d(channels, filters, kernel, stride), init), nn.ReLU()]
            channels = filters
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        linear = initialized(nn.Linear(channels * height * width, features), init)
        super().__init__(*layers, nn.Flatten(), linear, nn.ReLU())

"""The built-in models. Each maps `[batch, *in_shape]` to `[batch, features]`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from torch import Tensor, nn

from torchrl_ext.errors import UsageError
from torchrl_ext.models.layers import BatchRenorm, Dropout, initialized, linear

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}


class MLP(nn.Sequential):
    """`norm` is `layer` (before each activation, as DroQ has it) or `batch` (after, as CrossQ)."""

    def __init__(
        self,
        in_shape: Sequence[int],
        hidden: Sequence[int] = (64, 64),
        activation: str = "tanh",
        init: str = "default",
        dropout: float = 0.0,
        norm: str | None = None,
        noisy: bool = False,
    ) -> None:
        sizes = (math.prod(in_shape), *hidden)
        layers: list[nn.Module] = [nn.Flatten()]
        layers += [BatchRenorm(sizes[0])] if norm == "batch" else []
        for inputs, outputs in itertools.pairwise(sizes):
            layers += [linear(inputs, outputs, init, noisy)]
            layers += [Dropout(dropout)] if dropout else []
            layers += [nn.LayerNorm(outputs)] if norm == "layer" else []
            layers += [ACTIVATIONS[activation]()]
            layers += [BatchRenorm(outputs)] if norm == "batch" else []
        super().__init__(*layers)


class CNN(nn.Sequential):
    """The network of Mnih et al. (2015), or a shallower one for images too small for it."""

    def __init__(self, in_shape: Sequence[int], init: str = "default", noisy: bool = False) -> None:
        channels, height, width = _image_shape(in_shape)
        if min(height, width) >= 36:
            plan, features = [(32, 8, 4), (64, 4, 2), (64, 3, 1)], 512
        else:
            plan, features = [(16, 3, 2 if min(height, width) >= 16 else 1), (32, 3, 1)], 128
        layers: list[nn.Module] = []
        for filters, kernel, stride in plan:
            layers += [initialized(nn.Conv2d(channels, filters, kernel, stride), init), nn.ReLU()]
            channels = filters
            height, width = ((side - kernel) // stride + 1 for side in (height, width))
        last = linear(channels * height * width, features, init, noisy)
        super().__init__(*layers, nn.Flatten(), last, nn.ReLU())


class ImpalaResNet(nn.Sequential):
    """The deep network of Espeholt et al. (2018)."""

    def __init__(
        self, in_shape: Sequence[int], widths: Sequence[int] = (16, 32, 32), noisy: bool = False
    ) -> None:
        channels, height, width = _image_shape(in_shape)
        layers: list[nn.Module] = []
        for filters in widths:
            layers += [nn.Conv2d(channels, filters, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)]
            layers += [_Residual(filters), _Residual(filters)]
            channels, height, width = filters, (height + 1) // 2, (width + 1) // 2
        last = linear(channels * height * width, 256, "default", noisy)
        super().__init__(*layers, nn.ReLU(), nn.Flatten(), last, nn.ReLU())


class _Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, image: Tensor) -> Tensor:
        return image + self.second(self.first(image.relu()).relu())


def _image_shape(in_shape: Sequence[int]) -> Sequence[int]:
    if len(in_shape) != 3 or min(in_shape[1:]) < 5:
        raise UsageError(
            f"A convolutional model needs an image of at least 5×5, not shape {tuple(in_shape)}."
        )
    return in_shape

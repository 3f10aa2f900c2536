"""From an observation's arrays to one vector of features."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from torch import Tensor, nn

from torchrl_ext import registry
from torchrl_ext.config.keys import flatten
from torchrl_ext.envs.spaces import Key, Leaf, choice_sizes, is_image, shape_of
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.models.team_models import TeamModel

# Settings of the `model` config that go to any model that names them.
_SHARED_SETTINGS = ("hidden", "activation", "init", "dropout", "norm", "noisy", "position_size")


def build_model(
    name: str, in_shape: Sequence[int], config: Mapping[str, Any]
) -> tuple[nn.Module, int]:
    """The model called `name`, and how many features it returns."""
    factory = _factory(name)
    named = registry.parameters_of(factory)
    kwargs = {key: config[key] for key in _SHARED_SETTINGS if key in named and key in config}
    if name == config["id"]:
        kwargs |= config["kwargs"]
    registry.check_arguments(factory, "(in_shape, **model.kwargs)", in_shape, **kwargs)
    model = factory(tuple(in_shape), **kwargs)

    # This call also fills in lazy layers, before an optimiser or a target network meets them.
    training = model.training
    with torch.no_grad():
        if is_team_model(name):
            size = config["position_size"]
            positions = torch.zeros(1, 2, size) if size else None
            present = torch.ones(1, 2, dtype=torch.bool)
            features = model.eval()(torch.zeros(1, 2, *in_shape), present, positions)[0]
        else:
            features = model.eval()(torch.zeros(2, *in_shape))
    model.train(training)
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = tuple(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise UsageError(f"The model {name} must return [batch, features]. For 2 rows: {found}.")
    return model, features.shape[1]


def build_body(inputs: int, config: Mapping[str, Any]) -> tuple[nn.Module, int]:
    """`model.id` on a vector. If it lacks layers that a recipe depends on, the MLP adds them."""
    body, size = build_model(config["id"], (inputs,), config)
    named = registry.parameters_of(_factory(config["id"]))
    if any(config[key] and key not in named for key in ("norm", "dropout")):
        if is_team_model(config["id"]):
            raise UsageError(f"The model {config['id']} takes no norm and no dropout.")
        more, size = build_model("mlp", (size,), config)
        body = nn.Sequential(body, more)
    return body, size


def is_team_model(name: str) -> bool:
    factory = _factory(name)
    return isinstance(factory, type) and issubclass(factory, TeamModel)


def takes_whole(name: str, leaves: Mapping[Key, Leaf]) -> bool:
    """Whether the model gets these arrays as they are: a single image or matrix."""
    first, *others = leaves.values()
    is_grid = not others and isinstance(first, Box) and len(first.shape) > 1
    return is_grid and name != "mlp" and not is_team_model(name)


def _factory(name: str) -> Callable[..., nn.Module]:
    factory = registry.models.find(name)
    if factory is None and ":" in name:
        factory = registry.locate(name)
        if not (isinstance(factory, type) and issubclass(factory, nn.Module)):
            raise UsageError(f"The model {name} must be a torch.nn.Module class.")
    if factory is None:
        raise unknown("model", name, registry.models.names())
    return factory


class ObservationEncoder(nn.Module):
    """Joins an observation's arrays, each with one batch dimension, into one vector.

    Choices become one-hot. An array passes through its model in `model.encoders`, or else, if it
    is an image, through `model.image`. Any `model.id` but the MLP gets an observation that is a
    single image or matrix in its own shape.
    """

    def __init__(self, leaves: Mapping[Key, Leaf], config: Mapping[str, Any]) -> None:
        super().__init__()
        named = {_name(key): leaf for key, leaf in leaves.items()}
        encoders = flatten(config["encoders"])
        if any(key[0] == "state" for key in leaves):  # The others are for an actor's encoder.
            encoders = {name: model for name, model in encoders.items() if name in named}
        for name in encoders.keys() - named.keys():
            raise unknown("observation key in model.encoders:", name, named)
        self.includes_body = takes_whole(config["id"], leaves) and not encoders
        self.parts = nn.ModuleList()
        self.size = 0
        for name, leaf in named.items():
            part: _OneHot | _Values = (
                _OneHot(leaf) if isinstance(leaf, Discrete | MultiDiscrete) else _Values(leaf)
            )
            default = config["id"] if self.includes_body else is_image(leaf) and config["image"]
            model: nn.Module = nn.Flatten()
            size = math.prod(part.shape)
            if chosen := encoders.get(name, default):
                model, size = build_model(str(chosen), part.shape, config)
            self.parts.append(nn.Sequential(part, model))
            self.size += size

    def forward(self, arrays: Sequence[Tensor]) -> Tensor:
        features = [part(array) for part, array in zip(self.parts, arrays, strict=True)]
        return features[0] if len(features) == 1 else torch.cat(features, -1)


def _name(key: Key) -> str:
    return ".".join(key[1:] if key[0] == "observation" and key[1:] else key)


class _OneHot(nn.Module):
    element: Tensor
    value: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        sizes = np.ravel(choice_sizes(leaf))  # type: ignore[arg-type]
        self.shape = (int(sizes.sum()),)
        element = torch.as_tensor(np.repeat(np.arange(len(sizes)), sizes))
        self.register_buffer("element", element, persistent=False)
        self.register_buffer(
            "value", torch.cat([torch.arange(n) for n in sizes.tolist()]), persistent=False
        )

    def forward(self, indices: Tensor) -> Tensor:
        chosen = indices.reshape(len(indices), -1).index_select(1, self.element)
        return (chosen == self.value).float()


class _Values(nn.Module):
    """Floats. An image comes out with its channels first and, if it is of integers, in [0, 1]."""

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.shape = shape_of(leaf) or (1,)
        self.channels_last, self.scale = False, 1.0
        if isinstance(leaf, Box) and is_image(leaf):
            self.channels_last = len(self.shape) > 2 and self.shape[-1] < self.shape[-3]
            height, width = self.shape[-3:-1] if self.channels_last else self.shape[-2:]
            self.shape = (math.prod(self.shape) // (height * width), height, width)
            brightest = float(leaf.high.max())
            self.scale = 1 / brightest if 1 < brightest < math.inf else 1.0

    def forward(self, array: Tensor) -> Tensor:
        if self.channels_last:
            array = array.movedim(-1, -3)
        values = array.reshape(len(array), *self.shape).float()
        return values if self.scale == 1 else values * self.scale

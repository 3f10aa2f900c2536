"""Gymnasium spaces describe every env's values. This maps them to tensors, specs and plain data.

As a tensor, a choice is an int64 index from zero, a uint8 Box stays uint8, and all else is float32.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Space
from numpy.typing import NDArray
from torchrl import data

from torchrl_ext.errors import UsageError

Key = tuple[str, ...]
Arrays = dict[Key, NDArray[Any]]
Leaf = Box | Discrete | MultiDiscrete | MultiBinary


def as_key(key: str | Key) -> Key:
    return (key,) if isinstance(key, str) else key


def joined(parts: list[Arrays]) -> Arrays:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def leaves(space: Space[Any], path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Leaf]]:
    """Each array in `space`, with the indices that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple) and not (path or space.spaces):
        raise UsageError(f"The env uses {space}, which holds no value.")
    if isinstance(space, spaces.Dict):
        for name, part in space.items():
            yield from leaves(part, (*path, name))
    elif isinstance(space, spaces.Tuple):
        for position, part in enumerate(space):
            yield from leaves(part, (*path, position))
    elif isinstance(space, Leaf):
        if 0 in shape_of(space):
            raise UsageError(f"The env uses {space}, which holds no value.")
        yield path, space
    else:
        raise UsageError(
            f"The env uses a {type(space).__module__}.{type(space).__name__} space. Recipes need "
            "arrays of fixed size: Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, or a "
            "Dict or Tuple of them."
        )


def keyed_leaves(space: Space[Any], prefix: Key) -> dict[Key, Leaf]:
    return {(*prefix, *map(str, path)): leaf for path, leaf in leaves(space)}


def shape_of(leaf: Leaf) -> tuple[int, ...]:
    return tuple(leaf.shape or ())


def choice_sizes(leaf: Leaf) -> NDArray[np.int64] | None:
    """How many values each element of `leaf` can take, or None if it is continuous."""
    if isinstance(leaf, Discrete):
        return np.array(leaf.n, np.int64)
    if isinstance(leaf, MultiDiscrete):
        return leaf.nvec.astype(np.int64)
    if isinstance(leaf, MultiBinary) or leaf.dtype == np.bool_:
        return np.full(shape_of(leaf), 2, np.int64)
    return None


def choices(space: Space[Any]) -> list[int]:
    """The size of each discrete choice in `space`. An action mask has their sum as its length."""
    found = (choice_sizes(leaf) for _, leaf in leaves(space))
    return [int(size) for sizes in found if sizes is not None for size in sizes.flat]


def is_image(leaf: Leaf) -> bool:
    shape = shape_of(leaf)
    if not isinstance(leaf, Box) or len(shape) < 2:
        return False
    if len(shape) == 2:
        return leaf.dtype == np.uint8 and min(shape) >= 16
    return len(shape) <= 4 and sorted(shape)[-2] >= 8


def array_dtype(leaf: Leaf) -> np.dtype[Any]:
    if choice_sizes(leaf) is not None:
        return np.dtype(np.int64)
    return np.dtype(np.uint8 if leaf.dtype == np.uint8 else np.float32)


def fitted(array: NDArray[Any], leaf: Leaf) -> NDArray[Any]:
    """The nearest values that a Box holds, in its own dtype. Other spaces' values pass."""
    if not isinstance(leaf, Box):
        return array
    if leaf.dtype.kind == "f":
        return np.clip(array, leaf.low, leaf.high).astype(leaf.dtype)
    # Compared and not clipped, because a float cannot hold the largest integers.
    whole = np.rint(array.astype(np.float64))
    below, above = whole <= leaf.low, whole >= leaf.high
    inside = np.where(below | above, 0, whole).astype(leaf.dtype)
    return np.where(below, leaf.low, np.where(above, leaf.high, inside))


def to_spec(leaf: Leaf, batch: tuple[int, ...]) -> data.TensorSpec:
    shape = (*batch, *shape_of(leaf))
    sizes = choice_sizes(leaf)
    if sizes is not None and (sizes == sizes.flat[0]).all():
        return data.Categorical(int(sizes.flat[0]), shape)
    if sizes is not None:
        return data.MultiCategorical(torch.as_tensor(sizes).expand(shape).clone(), shape)
    assert isinstance(leaf, Box)
    with np.errstate(over="ignore"):
        low, high = (torch.as_tensor(b.astype(array_dtype(leaf))) for b in (leaf.low, leaf.high))
    if low.isinf().all() and high.isinf().all():
        return data.Unbounded(shape, dtype=low.dtype)
    return data.Bounded(low.expand(shape), high.expand(shape), shape, dtype=low.dtype)


def from_spec(spec: data.TensorSpec, batch_dims: int) -> Space[Any]:
    """The space of one element of a batched spec. One-hot values become indices."""
    if isinstance(spec, data.Composite):
        return spaces.Dict([(name, from_spec(part, batch_dims)) for name, part in spec.items()])
    first = (0,) * batch_dims
    shape = tuple(spec.shape[batch_dims:])
    if isinstance(spec, data.Binary):
        return MultiBinary(list(shape)) if shape else Discrete(2)
    if isinstance(spec, data.MultiOneHot):
        return MultiDiscrete(list(spec.nvec))
    if isinstance(spec, data.MultiCategorical):
        return MultiDiscrete(spec.nvec.expand(spec.shape)[first].cpu().numpy())
    if isinstance(spec, data.OneHot | data.Categorical):
        shape = shape[:-1] if isinstance(spec, data.OneHot) else shape
        return MultiDiscrete(np.full(shape, spec.space.n)) if shape else Discrete(spec.space.n)
    dtype = torch.empty(0, dtype=spec.dtype).numpy().dtype
    if isinstance(spec, data.Bounded) or (isinstance(spec, data.Unbounded) and dtype == np.uint8):
        bounds = (spec.space.low, spec.space.high)
        low, high = (bound.expand(spec.shape)[first].cpu().numpy() for bound in bounds)
        return Box(low, high, shape, dtype.type)
    if isinstance(spec, data.Unbounded):
        return Box(-np.inf, np.inf, shape, np.float32)
    raise UsageError(f"The env has a {type(spec).__name__} spec. Recipes need arrays of numbers.")


def describe(space: Space[Any]) -> dict[str, Any]:
    """`space` as data that a checkpoint can hold."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [(name, describe(part)) for name, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe(part) for part in space]}
    if isinstance(space, Box):
        return {"type": "Box", "low": space.low, "high": space.high}
    if isinstance(space, Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, MultiDiscrete):
        return {"type": "MultiDiscrete", "nvec": space.nvec, "start": space.start}
    assert isinstance(space, MultiBinary)
    return {"type": "MultiBinary", "n": space.n}


def rebuild(description: dict[str, Any]) -> Space[Any]:
    match description:
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(name, rebuild(part)) for name, part in parts])
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple([rebuild(part) for part in parts])
        case {"type": "Box", "low": low, "high": high}:
            return Box(low, high, low.shape, low.dtype)
        case {"type": "Discrete", "n": n, "start": start}:
            return Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return MultiDiscrete(nvec, nvec.dtype, start=start)
    return MultiBinary(description["n"])

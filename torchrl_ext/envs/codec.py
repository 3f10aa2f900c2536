"""Convert between an env's own values and batches of arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from torchrl_ext.envs.spaces import (
    Arrays,
    Key,
    Leaf,
    array_dtype,
    choice_sizes,
    fitted,
    leaves,
    shape_of,
)
from torchrl_ext.errors import UsageError


class Codec:
    """Values of `space`, as arrays with one row each under keys that start with `prefix`."""

    def __init__(self, space: spaces.Space[Any], prefix: Key) -> None:
        self._space = space
        self._fields = [_Field(leaf, prefix, path) for path, leaf in leaves(space)]
        self.keys = [field.key for field in self._fields]

    def encode(self, values: Sequence[Any]) -> Arrays:
        return {field.key: field.encode(values, field.path) for field in self._fields}

    def encode_batch(self, batch: Any) -> Arrays:
        """From a vector env's form, which has the batch inside any Dict or Tuple."""
        return {
            field.key: field.encode(functools.reduce(operator.getitem, field.path, batch), ())
            for field in self._fields
        }

    def zeros(self, rows: int) -> Arrays:
        return {field.key: np.zeros((rows, *field.shape), field.dtype) for field in self._fields}

    def decode(self, arrays: Mapping[Key, NDArray[Any]]) -> Sequence[Any]:
        columns = [field.decode(arrays[field.key]) for field in self._fields]
        if not self._fields[0].path:
            return columns[0]
        return [_assemble(self._space, iter(row)) for row in zip(*columns, strict=True)]


class _Field:
    def __init__(self, leaf: Leaf, prefix: Key, path: tuple[Any, ...]) -> None:
        self.leaf, self.path = leaf, path
        self.key = (*prefix, *map(str, path))
        self.shape, self.dtype, self.sizes = shape_of(leaf), array_dtype(leaf), choice_sizes(leaf)
        self.start = getattr(leaf, "start", 0)
        self.is_exact, self.is_float = leaf.dtype == self.dtype, self.dtype.kind == "f"

    def encode(self, values: Sequence[Any], path: tuple[Any, ...]) -> NDArray[Any]:
        try:
            for index in path:
                values = [value[index] for value in values]
            array = np.array(values, self.dtype) if self.is_float else self._whole(values)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise self._misfit(f"cannot be read ({type(error).__name__}: {error})") from None
        if array.shape[1:] != self.shape:
            if array.size != len(array) or np.prod(self.shape) != 1:
                raise self._misfit(f"has shape {array.shape[1:]}")
            array = array.reshape(len(array), *self.shape)
        if self.sizes is not None:
            array -= self.start
            outside = (array < 0) | (array >= self.sizes)
            if outside.any():
                raise self._misfit(f"has the value {(array + self.start)[outside][0]}")
        return array

    def _whole(self, values: Sequence[Any]) -> NDArray[Any]:
        """A plain cast would turn an image in [0, 1] black, and 300 into 44."""
        given = np.array(values)
        if given.dtype == self.dtype:
            return given
        with np.errstate(invalid="ignore"):
            array = given.astype(self.dtype)
        if (changed := array != given).any():
            raise self._misfit(f"has the value {given[changed][0]}")
        return array

    def decode(self, array: NDArray[Any]) -> Any:
        if isinstance(self.leaf, spaces.Discrete):
            return (array + self.start).tolist()
        if not isinstance(self.leaf, spaces.Box):
            return (array + self.start).astype(self.leaf.dtype)
        # Rounding to float32 may have moved a bound outwards.
        array = array.copy() if self.is_exact else fitted(array, self.leaf)
        return array if self.shape else [np.asarray(value) for value in array]

    def _misfit(self, problem: str) -> UsageError:
        return UsageError(
            f"The env's {'.'.join(self.key)} {problem}, but its space is {self.leaf}."
        )


def _assemble(space: spaces.Space[Any], values: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: _assemble(part, values) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_assemble(part, values) for part in space)
    return next(values)

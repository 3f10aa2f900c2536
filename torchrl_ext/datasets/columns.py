"""Room for a table's columns, in memory or on disk, and the checks on what goes into them."""

from __future__ import annotations

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium.spaces import Box
from numpy.typing import NDArray

from torchrl_ext.envs import Group
from torchrl_ext.envs.codec import Codec
from torchrl_ext.envs.spaces import Arrays, Leaf, array_dtype, shape_of
from torchrl_ext.errors import UsageError, notify

REWARD_SPACE = Box(-np.inf, np.inf, (1,))
_BLOCK_BYTES = 1 << 22
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torchrl-ext"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def blocks(shape: tuple[int, ...]) -> Iterator[slice]:
    """Runs of rows that take a few megabytes each."""
    step = max(1, _BLOCK_BYTES // (8 * math.prod(shape[1:])))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


class Room:
    """Makes columns. They are mapped from nameless files if they would fill half of the memory."""

    def __init__(self, name: str, group: Group, rows: int, memory_map: bool | None) -> None:
        leaves = [*group.observations.values()] * 2 + [*group.actions.values()]
        size = rows * sum(math.prod(shape_of(leaf)) * array_dtype(leaf).itemsize for leaf in leaves)
        self.on_disk = size > _usable_memory() / 2 if memory_map is None else memory_map
        if self.on_disk and size > shutil.disk_usage(cache_folder()).free:
            raise UsageError(
                f"{name} needs {size / 1e9:,.1f} GB, which {cache_folder()} has no room for. "
                "Point XDG_CACHE_HOME at a larger disk."
            )
        if self.on_disk and memory_map is None:
            notify(f"{name} takes {size / 1e9:,.1f} GB, so it is mapped from {cache_folder()}.")

    def column(self, rows: int, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        if not self.on_disk:
            return np.empty((rows, *shape), dtype)
        with tempfile.TemporaryFile(dir=cache_folder()) as file:
            return np.memmap(file, dtype, "w+", shape=(rows, *shape))


def _usable_memory() -> float:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(psutil.virtual_memory().available, int(limit) if limit.isdigit() else math.inf)


class Converter:
    """From the values in a file's array, `label`, to those of a column."""

    def __init__(self, name: str, label: str, leaf: Leaf) -> None:
        self._name, self._label = name, label
        self._codec = Codec(leaf, (f"'{label}'",))
        self.shape, self.dtype = shape_of(leaf), array_dtype(leaf)

    def __call__(self, values: NDArray[Any], first_row: int = 0) -> NDArray[Any]:
        try:
            with np.errstate(over="ignore"):
                (array,) = self._codec.encode_batch(values).values()
        except UsageError as error:
            problem = str(error).removeprefix("The env's ")
            raise UsageError(f"In {self._name}, a row of {problem}") from None
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            row = first_row + np.argwhere(~np.isfinite(array))[0, 0]
            raise UsageError(
                f"In {self._name}, row {row:,} of '{self._label}' holds a NaN, an infinity or a "
                "number too large for float32."
            )
        return array


def clip_actions(name: str, group: Group, columns: Arrays) -> None:
    """People save a Gaussian policy's draws, which the env clipped before it applied them."""
    for key, leaf in group.actions.items():
        if isinstance(leaf, Box) and (column := columns[key]).dtype.kind == "f":
            low, high = leaf.low.astype(np.float32), leaf.high.astype(np.float32)
            outside = 0
            for rows in blocks(column.shape):
                outside += int(((column[rows] < low) | (column[rows] > high)).sum())
                np.clip(column[rows], low, high, out=column[rows])
            if outside > column.size / 2:
                raise UsageError(
                    f"In {name}, most values of 'actions' lie outside {leaf}. "
                    "They must be in the env's own units."
                )
            if outside:
                notify(f"In {name}, {outside:,} values of 'actions' are clipped to {leaf}.")

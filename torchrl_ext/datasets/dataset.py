"""A table of transitions, whatever file it came from."""

from __future__ import annotations

import functools
import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_ext.envs import Group
from torchrl_ext.envs.episodes import IS_INIT
from torchrl_ext.envs.spaces import Arrays

REWARD, TERMINATED, DONE = ("next", "reward"), ("next", "terminated"), ("next", "done")


class Episode(NamedTuple):
    """`observed` has one row more than `actions`. Both have the keys and dtypes of a view."""

    observed: Arrays
    actions: Arrays
    rewards: NDArray[Any]
    terminated: bool


@dataclass(frozen=True, eq=False)
class Dataset:
    """Whole episodes, one after another, under the keys of `group`'s view.

    `action` is in the env's units. `returns` has each episode's sum of rewards. `env` holds the
    settings of the `env` config that made the data, if the file names an env that is safe to
    make. `reference_returns` are a random policy's and an expert's.
    """

    name: str
    group: Group
    columns: Arrays
    returns: NDArray[np.float64]
    env: dict[str, Any] | None = None
    reference_returns: tuple[float, float] | None = None

    def __len__(self) -> int:
        return len(self.columns[REWARD])

    @functools.cached_property
    def bounds(self) -> NDArray[np.int64]:
        """Episode `i` is the rows from `bounds[i]` up to `bounds[i + 1]`."""
        return np.append(np.flatnonzero(self.columns[IS_INIT]), len(self))

    @property
    def is_memory_mapped(self) -> bool:
        return any(isinstance(column, np.memmap) for column in self.columns.values())

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of the transitions, which neither the format nor the file's place changes."""
        digest = hashlib.sha256()
        for key in sorted(self.columns):
            digest.update(repr((key, self.columns[key].shape)).encode())
            digest.update(self.columns[key].data)
        return digest.hexdigest()[:16]

    def __repr__(self) -> str:
        return (
            f"{self.name}: {len(self):,} transitions in {len(self.returns):,} episodes, "
            f"with a mean return of {self.returns.mean():.4g}"
        )


def episode_columns(lengths: NDArray[np.int64], terminated: NDArray[np.bool_]) -> Arrays:
    """The flags of episodes with these lengths and endings."""
    stops = np.cumsum(lengths)
    flags: Arrays = {key: np.zeros((stops[-1], 1), bool) for key in (IS_INIT, DONE, TERMINATED)}
    flags[IS_INIT][stops - lengths] = True
    flags[DONE][stops - 1] = True
    flags[TERMINATED][stops[terminated] - 1] = True
    return flags


def episode_returns(rewards: NDArray[Any], lengths: NDArray[np.int64]) -> NDArray[np.float64]:
    return np.add.reduceat(rewards[:, 0], np.cumsum(lengths) - lengths, dtype=np.float64)

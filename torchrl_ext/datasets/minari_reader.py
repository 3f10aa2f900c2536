"""A Minari dataset as a table.

Minari's own loader makes the env that a file names when the file lacks its spaces, so this opens
the storage beneath it.
"""

from __future__ import annotations

import functools
import json
import operator
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import MultiBinary, Space

from torchrl_ext.datasets.columns import REWARD_SPACE, Converter, Room, clip_actions
from torchrl_ext.datasets.dataset import REWARD, Dataset, episode_columns
from torchrl_ext.datasets.minari_files import env_of, require_minari
from torchrl_ext.envs import Group
from torchrl_ext.envs.masks import MASK, without_mask
from torchrl_ext.envs.spaces import Arrays, Key, choices, leaves
from torchrl_ext.errors import UsageError

Field = tuple[tuple[Any, ...], Converter]


def read_minari(name: str, data: Path, memory_map: bool | None) -> Dataset:
    require_minari()
    from minari.dataset._storages import get_minari_storage
    from minari.serialization import deserialize_space

    try:
        metadata = json.loads((data / "metadata.json").read_bytes())
        spaces = [
            deserialize_space(metadata[f"{kind}_space"]) for kind in ("observation", "action")
        ]
        storage = get_minari_storage(metadata["data_format"])(
            data, *spaces, jpeg_encoding=metadata.get("jpeg_encoding", True)
        )
        if not metadata["total_steps"]:
            raise UsageError(f"{name} holds no transitions.")
        (first,) = storage.get_episodes([0])
        table = _Table(name, spaces[0], spaces[1], first, metadata["total_steps"], memory_map)
        columns, returns = table.filled(storage.get_episodes(range(metadata["total_episodes"])))
        low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
        reference = None if low is None or high in (None, low) else (float(low), float(high))
        return Dataset(name, table.group, columns, returns, env_of(name, metadata), reference)
    except (OSError, LookupError, ValueError, TypeError, AssertionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"{name} is not a whole Minari dataset: {problem}") from None


class _Table:
    def __init__(
        self,
        name: str,
        observation_space: Space[Any],
        action_space: Space[Any],
        first: Mapping[str, Any],
        rows: int,
        memory_map: bool | None,
    ) -> None:
        self._name, self._rows = name, rows
        mask_path = None
        if (rest := without_mask(observation_space, action_space)) is not None:
            observation_space, mask_path = rest, ("observations", MASK)
        elif choices(action_space) and MASK in (first["infos"] or {}):
            mask_path = ("infos", MASK)
        self.group = Group(observation_space, action_space, masked=mask_path is not None)
        self._observed = self._fields(observation_space, "observation")
        self._acted = self._fields(action_space, "action")
        self._acted[REWARD] = (("rewards",), Converter(name, "rewards", REWARD_SPACE))
        if mask_path:
            mask = Converter(name, MASK, MultiBinary(sum(choices(action_space))))
            mask.dtype = np.dtype(bool)
            self._observed[MASK,] = (mask_path, mask)
        room = Room(name, self.group, rows, memory_map)
        following = {("next", *key): field for key, field in self._observed.items()}
        self._columns = {
            key: room.column(rows, convert.shape, convert.dtype)
            for key, (_, convert) in (self._observed | following | self._acted).items()
        }

    def _fields(self, space: Space[Any], kind: str) -> dict[Key, Field]:
        fields = {}
        for path, leaf in leaves(space):
            label = "/".join([f"{kind}s", *map(str, path)])
            fields[kind, *map(str, path)] = (
                (f"{kind}s", *path),
                Converter(self._name, label, leaf),
            )
        return fields

    def filled(self, episodes: Iterable[Mapping[str, Any]]) -> tuple[Arrays, Any]:
        lengths, terminated, returns, start = [], [], [], 0
        for episode in episodes:
            steps = len(episode["rewards"])
            if not steps:
                continue
            if start + steps > self._rows:
                raise ValueError(f"its episodes hold more than its total_steps of {self._rows:,}")
            rows = slice(start, start + steps)
            for key, field in self._observed.items():
                values = self._read(episode, field, steps + 1, start)
                self._columns[key][rows] = values[:-1]
                self._columns["next", *key][rows] = values[1:]
            for key, field in self._acted.items():
                self._columns[key][rows] = self._read(episode, field, steps, start)
            for flag in ("terminations", "truncations"):
                if len(episode[flag]) != steps or episode[flag][:-1].any():
                    raise UsageError(
                        f"In {self._name}, '{flag}' of episode {episode['id']} must have a flag "
                        "for each step, and only the last may be set."
                    )
            lengths.append(steps)
            terminated.append(bool(episode["terminations"][-1]))
            returns.append(episode["rewards"].sum(dtype=np.float64))
            start += steps
        if start < self._rows:
            raise ValueError(f"it holds {start:,} steps, but its total_steps is {self._rows:,}")
        clip_actions(self._name, self.group, self._columns)
        flags = episode_columns(np.array(lengths), np.array(terminated))
        return self._columns | flags, np.array(returns)

    def _read(self, episode: Mapping[str, Any], field: Field, rows: int, start: int) -> Any:
        path, convert = field
        values: Any = functools.reduce(operator.getitem, path, episode)
        if len(values) != rows:
            raise UsageError(
                f"In {self._name}, '{'/'.join(map(str, path))}' of episode {episode['id']} has "
                f"{len(values):,} rows, but its {len(episode['rewards']):,} rewards need {rows:,}."
            )
        return convert(values, start)

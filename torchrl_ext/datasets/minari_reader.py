"""A Minari dataset as a table."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import MultiBinary, Space
from numpy.typing import NDArray

from torchrl_ext.datasets.columns import REWARD_SPACE, Converter, Room, clip_actions
from torchrl_ext.datasets.dataset import REWARD, Dataset, episode_columns, episode_returns
from torchrl_ext.datasets.minari_files import env_of, require_minari
from torchrl_ext.datasets.minari_storage import Stored, decoded_images, stored_episodes
from torchrl_ext.envs import Group
from torchrl_ext.envs.masks import MASK, without_mask
from torchrl_ext.envs.spaces import Arrays, Key, choices, leaves
from torchrl_ext.errors import UsageError, missing_extra


def read_minari(name: str, data: Path, memory_map: bool | None) -> Dataset:
    require_minari()
    try:
        metadata = json.loads((data / "metadata.json").read_bytes())
        if not (metadata["total_steps"] and metadata["total_episodes"]):
            raise UsageError(f"{name} holds no transitions.")
        episodes = stored_episodes(data, metadata["data_format"], metadata["total_episodes"])
        table = _Table(name, metadata, first := next(episodes), memory_map)
        columns, returns = table.filled(itertools.chain([first], episodes))
        low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
        reference = None if low is None or high in (None, low) else (float(low), float(high))
        return Dataset(name, table.group, columns, returns, env_of(name, metadata), reference)
    except ImportError:
        raise missing_extra("A Minari dataset", "offline") from None
    except (OSError, LookupError, ValueError, TypeError, AssertionError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"{name} is not a whole Minari dataset: {problem}") from None


class _Field(NamedTuple):
    path: tuple[Any, ...]
    convert: Converter
    is_jpeg: bool = False


class _Table:
    def __init__(
        self, name: str, metadata: Mapping[str, Any], first: Stored, memory_map: bool | None
    ) -> None:
        from minari.serialization import deserialize_space

        self._name, self._rows = name, metadata["total_steps"]
        self._has_jpeg = metadata.get("jpeg_encoding", True)
        observation_space = deserialize_space(metadata["observation_space"])
        action_space = deserialize_space(metadata["action_space"])
        mask_path = None
        if (rest := without_mask(observation_space, action_space)) is not None:
            observation_space, mask_path = rest, ("observations", MASK)
        elif choices(action_space):
            with contextlib.suppress(KeyError):
                first(("infos", MASK))
                mask_path = ("infos", MASK)
        self.group = Group(observation_space, action_space, masked=mask_path is not None)
        self._observed = self._fields(observation_space, "observation")
        self._acted = self._fields(action_space, "action")
        self._acted[REWARD] = _Field(("rewards",), Converter(name, "rewards", REWARD_SPACE))
        if mask_path:
            mask = Converter(name, MASK, MultiBinary(sum(choices(action_space))))
            mask.dtype = np.dtype(bool)
            self._observed[MASK,] = _Field(mask_path, mask)
        room = Room(name, self.group, self._rows, memory_map)
        following = {("next", *key): field for key, field in self._observed.items()}
        self._columns = {
            key: room.column(self._rows, field.convert.shape, field.convert.dtype)
            for key, field in (self._observed | following | self._acted).items()
        }

    def _fields(self, space: Space[Any], kind: str) -> dict[Key, _Field]:
        from minari.dataset.minari_storage import is_image_space

        fields = {}
        for path, leaf in leaves(space):
            names = tuple(map(str, path))
            convert = Converter(self._name, "/".join([f"{kind}s", *names]), leaf)
            is_jpeg = self._has_jpeg and is_image_space(leaf)
            fields[kind, *names] = _Field((f"{kind}s", *path), convert, is_jpeg)
        return fields

    def filled(self, episodes: Iterable[Stored]) -> tuple[Arrays, NDArray[np.float64]]:
        """The columns, and each episode's return."""
        lengths, terminated, start = [], [], 0
        for index, stored in enumerate(episodes):
            terminations = stored(("terminations",))
            if not (steps := len(terminations)):
                continue
            if terminations[:-1].any() or stored(("truncations",))[: steps - 1].any():
                raise UsageError(
                    f"In {self._name}, episode {index} goes on after a step that its "
                    "'terminations' or 'truncations' mark as the last."
                )
            if start + steps > self._rows:
                raise ValueError(f"its episodes hold more than its total_steps of {self._rows:,}")
            rows = slice(start, start + steps)
            for key, field in self._observed.items():
                values = self._read(index, stored, field, steps + 1, start)
                self._columns[key][rows] = values[:-1]
                self._columns["next", *key][rows] = values[1:]
            for key, field in self._acted.items():
                self._columns[key][rows] = self._read(index, stored, field, steps, start)
            lengths.append(steps)
            terminated.append(bool(terminations[-1]))
            start += steps
        if start < self._rows:
            raise ValueError(f"it holds {start:,} steps, but its total_steps is {self._rows:,}")
        clip_actions(self._name, self.group, self._columns)
        flags = episode_columns(np.array(lengths), np.array(terminated))
        return self._columns | flags, episode_returns(self._columns[REWARD], np.array(lengths))

    def _read(self, episode: int, stored: Stored, field: _Field, rows: int, start: int) -> Any:
        values, shape = stored(field.path), field.convert.shape
        if len(values) != rows:
            raise UsageError(
                f"In {self._name}, '{'/'.join(map(str, field.path))}' of episode {episode} has "
                f"{len(values):,} rows, but its 'terminations' call for {rows:,}."
            )
        if field.is_jpeg and values.shape[1:] != shape:  # Older datasets hold plain arrays.
            values = decoded_images(values)
        elif values.shape[1:] == (math.prod(shape),):  # Arrow's rows are flat.
            values = values.reshape(rows, *shape)
        return field.convert(values, start)

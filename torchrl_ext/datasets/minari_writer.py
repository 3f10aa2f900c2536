"""Episodes as a Minari dataset."""

from __future__ import annotations

import dataclasses
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from torchrl_ext.datasets.dataset import Episode
from torchrl_ext.datasets.minari_files import (
    ENV_KEY,
    ENV_SETTINGS,
    folder_of,
    is_id,
    require_minari,
)
from torchrl_ext.envs import Group
from torchrl_ext.envs.masks import MASK
from torchrl_ext.envs.spaces import Arrays, Key, fitted
from torchrl_ext.errors import UsageError, unknown

FORMATS = ("hdf5", "arrow", "parquet")
_SPARE_BYTES = 64 << 20  # for what HDF5 holds back until it closes


def write_dataset(
    destination: str | Path,
    episodes: Iterable[Episode],
    group: Group,
    env: Mapping[str, Any] | None = None,
    *,
    reference_returns: tuple[float, float] | None = None,
    description: str = "",
    data_format: str = "hdf5",
) -> Path:
    """Write to a new folder, or to Minari's own under an id. It appears whole or not at all."""
    minari = require_minari()
    from minari.dataset.minari_storage import MinariStorage

    if data_format not in FORMATS:
        raise unknown("format", data_format, FORMATS)
    folder = folder_of(str(destination)) if is_id(destination) else Path(destination).expanduser()
    if folder.exists():
        raise UsageError(f"{folder} exists, and a dataset is never written over anything.")
    plain_name = re.sub(r"[^\w-]|^-", "_", folder.name)
    names = (str(destination), plain_name, f"{plain_name}-v0")
    metadata: dict[str, Any] = {
        "dataset_id": next(name for name in names if is_id(name)),
        "minari_version": minari.__version__,
        "description": description,
    }
    if env:
        metadata[ENV_KEY] = {
            key: env[key] for key in ENV_SETTINGS if key != "scenario" or env.get(key)
        }
    if reference_returns:
        metadata["ref_min_score"], metadata["ref_max_score"] = map(float, reference_returns)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
            (partial := Path(scratch, "dataset")).mkdir()
            storage: Any = MinariStorage.new(
                partial.absolute() / "data",  # Minari miscounts the size of a relative one.
                group.observation_space,
                group.action_space,
                _spec(env),
                data_format,
                jpeg_encoding=False,  # It is lossy.
            )
            # Arrow's storage would measure every file again after each episode.
            measure, storage.get_size = storage.get_size, float
            storage.update_episodes(_buffer(e, group) for e in _while_room(episodes, partial))
            storage.update_metadata(metadata | {"dataset_size": measure()})
            partial.rename(folder)  # It fails if another process has written there meanwhile.
    except OSError as error:
        raise UsageError(f"Could not write {folder}: {error.strerror or error}.") from None
    return folder


def _while_room(episodes: Iterable[Episode], folder: Path) -> Iterator[Episode]:
    """HDF5 crashes the process if it meets a full disk itself."""
    for episode in episodes:
        size = sum(a.nbytes for a in (*episode.observed.values(), *episode.actions.values()))
        if shutil.disk_usage(folder).free < 2 * size + _SPARE_BYTES:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        yield episode


def _spec(env: Mapping[str, Any] | None) -> Any:
    """What lets Minari's `recover_environment` work."""
    if not env or env["suite"] != "gym" or env["id"] not in gymnasium.registry:
        return None
    spec, kwargs = gymnasium.registry[env["id"]], dict(env["kwargs"])
    if not isinstance(spec.entry_point, str):
        return None
    limit = kwargs.pop("max_episode_steps", None) or env["max_steps"] or spec.max_episode_steps
    return dataclasses.replace(spec, kwargs=spec.kwargs | kwargs, max_episode_steps=limit)


def _buffer(episode: Episode, group: Group) -> Any:
    from minari.data_collector import EpisodeBuffer

    is_last = np.arange(1, len(episode.rewards) + 1) == len(episode.rewards)
    fields: dict[str, Any] = {
        "observations": _own_values(group.observation_space, episode.observed, ("observation",)),
        "actions": _own_values(group.action_space, episode.actions, ("action",)),
        "rewards": np.ravel(episode.rewards).astype(np.float64),
        "terminations": is_last & episode.terminated,
        "truncations": is_last & (not episode.terminated),
        "infos": {MASK: episode.observed[MASK,].astype(np.int8)} if group.masked else {},
    }
    return EpisodeBuffer(**fields)


def _own_values(space: Any, arrays: Arrays, key: Key) -> Any:
    """A vector env's form: the env's own values, with the batch inside any Dict or Tuple."""
    if isinstance(space, spaces.Dict):
        return {name: _own_values(part, arrays, (*key, name)) for name, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_own_values(part, arrays, (*key, str(i))) for i, part in enumerate(space))
    if key[0] == "action" and isinstance(space, spaces.Box):
        return fitted(arrays[key], space)
    return (arrays[key] + getattr(space, "start", 0)).astype(space.dtype)

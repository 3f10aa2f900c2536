"""The named arrays of an HDF5 or `.npz` file, read a block at a time and never unpickled."""

from __future__ import annotations

import contextlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from torchrl_ext.errors import UsageError, missing_extra

# RLDS's is_first, is_last and is_terminal are left out: they mark observations, and not steps.
_SPELLINGS = {
    "observations": ("observations", "observation", "obs", "states", "state"),
    "next_observations": (
        *("next_observations", "next_observation", "next_obs", "next_states", "next_state"),
        *("obs_next", "new_obs"),
    ),
    "actions": ("actions", "action", "acts", "act"),
    "rewards": ("rewards", "reward", "rews", "rew"),
    "terminals": ("terminals", "terminal", "terminations", "terminated", "terminateds"),
    "timeouts": ("timeouts", "timeout", "truncations", "truncated", "truncateds"),
    "dones": ("dones", "done"),
    "episode_starts": ("episode_starts", "is_init"),
    "episode_ids": ("episode_ids", "episode_id", "episode", "traj_ids"),
}
_ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings}
_NESTED = ("observations", "next_observations", "actions")


class StoredArray:
    """`rows(block)` must be called in the order of the rows."""

    def __init__(self, label: str, source: Any) -> None:
        self.label, self._source = label, source
        self.shape: tuple[int, ...] = source.shape or ()
        self.dtype: np.dtype[Any] = source.dtype

    def __len__(self) -> int:
        return self.shape[0]

    def rows(self, block: slice) -> NDArray[Any]:
        return self._source[block]


class _Zipped:
    """`np.load` would hold all of an array in memory, in its stored dtype."""

    def __init__(self, file: IO[bytes]) -> None:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read = getattr(np.lib.format, f"read_array_header_{1 if is_first_version else 2}_0")
        self.shape, self._is_by_column, self.dtype = read(file)
        self._file, self._start = file, file.tell()
        self._whole: NDArray[Any] | None = None

    def __getitem__(self, block: slice) -> NDArray[Any]:
        if self._is_by_column:
            if self._whole is None:
                self._whole = np.frombuffer(self._file.read(), self.dtype)
            return self._whole.reshape(self.shape, order="F")[block]
        size = self.dtype.itemsize * int(np.prod(self.shape[1:]))
        self._file.seek(self._start + block.start * size)
        values = np.frombuffer(self._file.read((block.stop - block.start) * size), self.dtype)
        return values.reshape(block.stop - block.start, *self.shape[1:])


# A role's arrays, by their places in a Dict observation or action. A plain one's place is ().
Roles = dict[str, dict[tuple[str, ...], StoredArray]]


@contextlib.contextmanager
def opened(name: str, path: Path) -> Iterator[Roles]:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.namelist() if member.endswith(".npy")]
                arrays = {m.removesuffix(".npy"): _Zipped(archive.open(m)) for m in members}
                yield _by_role(name, arrays)
            return
        try:
            import h5py
        except ImportError:
            raise missing_extra("An HDF5 file", "offline") from None
        if not h5py.is_hdf5(path):
            raise UsageError(f"{name} is neither a whole HDF5 file nor a whole .npz file.")
        with h5py.File(path, "r") as file:
            labels: list[str] = []
            file.visit(labels.append)
            yield _by_role(name, {k: file[k] for k in labels if isinstance(file[k], h5py.Dataset)})
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UsageError(f"Could not read {name}: {error}") from None


def _by_role(name: str, arrays: dict[str, Any]) -> Roles:
    roles: Roles = {}
    for label, source in arrays.items():
        head, *place = label.split("/")
        role = _ROLES.get(re.sub(r"[\s-]", "_", head.strip().lower()))
        if role is None or (place and role not in _NESTED):
            continue
        array = StoredArray(label, source)
        if other := roles.setdefault(role, {}).get(tuple(place)):
            raise UsageError(f"In {name}, both '{other.label}' and '{label}' could be the {role}.")
        if array.dtype.kind not in "biuf":
            raise UsageError(
                f"In {name}, '{label}' holds {array.dtype} values, and not plain numbers. Save "
                "one row for each step, with the episodes joined by np.concatenate."
            )
        if not array.shape or 0 in array.shape:
            raise UsageError(f"In {name}, '{label}' has no rows: its shape is {array.shape}.")
        roles[role][tuple(place)] = array
    for role in ("observations", "actions", "rewards"):
        if role not in roles:
            found = ", ".join(list(arrays)[:12]) or "none"
            raise UsageError(f"{name} has no array named '{role}'. Its arrays: {found}.")
    return roles

"""From a name or a path to the reader of its format."""

from __future__ import annotations

from pathlib import Path

from torchrl_ext.config.rules import RULES
from torchrl_ext.datasets.dataset import Dataset
from torchrl_ext.datasets.flat_reader import read_flat
from torchrl_ext.datasets.minari_files import fetched, is_id
from torchrl_ext.datasets.minari_reader import read_minari
from torchrl_ext.envs import Group
from torchrl_ext.errors import UsageError


def load_dataset(
    source: str | Path,
    *,
    time_limit: int | None = None,
    ends: str | None = None,
    actions: str | None = None,
    group: Group | None = None,
    memory_map: bool | None = None,
) -> Dataset:
    """A Minari dataset by its id or its folder, or an HDF5 or `.npz` file with a row per step.

    Such a file may leave things open. `time_limit` is the steps after which its episodes were cut
    short, `ends` what its one array of ends marks, `actions` whether they are choices, and `group`
    gives its spaces. By default the table is mapped from disk if it would fill half the memory.
    """
    for key, value in {"time_limit": time_limit, "ends": ends, "actions": actions}.items():
        if not (rule := RULES[f"dataset.{key}"]).accepts(value):
            raise UsageError(f"dataset.{key} must be {rule.expected}, not {value!r}.")
    name, path = str(source), Path(source).expanduser()
    if is_id(source) and not path.exists():
        path = fetched(name)
    if path.name in ("main_data.hdf5", "metadata.json") and path.is_file():
        path = path.parent
    for data in (path / "data", path):
        if (data / "metadata.json").is_file():
            return read_minari(name, data, memory_map)
    if path.is_file():
        return read_flat(name, path, group, time_limit, ends, actions, memory_map)
    if path.is_dir():
        raise UsageError(f"{name} is not a Minari dataset: it has no data/metadata.json.")
    raise UsageError(f"{name} does not exist, and is no Minari id like mujoco/hopper/medium-v0.")

"""From a name or a path to the reader of its format."""

from __future__ import annotations

from pathlib import Path

from torchrl_ext.datasets.dataset import Dataset
from torchrl_ext.datasets.minari_files import fetched, is_id
from torchrl_ext.datasets.minari_reader import read_minari
from torchrl_ext.errors import UsageError


def load_dataset(source: str | Path, *, memory_map: bool | None = None) -> Dataset:
    """A Minari dataset, by its id or its folder."""
    name, path = str(source), Path(source).expanduser()
    if is_id(source) and not path.exists():
        path = fetched(name)
    for data in (path / "data", path):
        if (data / "metadata.json").is_file():
            return read_minari(name, data, memory_map)
    raise UsageError(f"{name} does not exist.")

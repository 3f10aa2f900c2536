"""Each episode's arrays, from Minari's files.

Minari's own readers take several times as long, and its loader makes the env that a file names
when the file lacks its spaces.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Gives the array at a path such as ("observations", "pixels"), or raises a KeyError. A number in
# the path is a place in a Tuple.
Stored = Callable[[tuple[Any, ...]], NDArray[Any]]


def stored_episodes(data: Path, data_format: str, count: int) -> Iterator[Stored]:
    if data_format == "hdf5":
        import h5py

        with h5py.File(data / "main_data.hdf5", "r") as file:
            for index in range(count):
                yield functools.partial(_from_hdf5, file.id, index)
    elif data_format in ("arrow", "parquet"):
        import pyarrow.parquet

        for index in range(count):
            with pyarrow.OSFile(str(data / str(index) / f"part-0.{data_format}")) as file:
                if data_format == "arrow":
                    table = pyarrow.ipc.open_file(file).read_all()
                else:
                    table = pyarrow.parquet.ParquetFile(file).read(use_threads=False)
            yield functools.partial(_from_table, table)
    else:
        raise ValueError(f"its data_format is {data_format!r}")


def _from_hdf5(file: Any, episode: int, path: tuple[Any, ...]) -> NDArray[Any]:
    from h5py import h5d, h5s

    parts = (part if isinstance(part, str) else f"_index_{part}" for part in path)
    label = f"episode_{episode}/{'/'.join(parts)}"
    try:
        stored = h5d.open(file, label.encode())
    except KeyError:
        raise KeyError(label) from None
    values = np.empty(stored.shape, stored.dtype)
    stored.read(h5s.ALL, h5s.ALL, values)
    return values


def _from_table(table: Any, path: tuple[Any, ...]) -> NDArray[Any]:
    import pyarrow

    column = table[path[0]].combine_chunks()
    for part in path[1:]:
        column = column.field(str(part))
    if pyarrow.types.is_fixed_size_list(column.type):
        values = column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
    else:
        values = column.to_numpy(zero_copy_only=False)
    # All columns are as long as the observations', so the others end in a row of padding.
    is_padded = path[0] not in ("observations", "infos") and values.dtype != object
    return values[:-1] if is_padded else values


def decoded_images(values: NDArray[Any]) -> NDArray[Any]:
    from PIL import Image

    return np.array([Image.open(io.BytesIO(each), formats=["JPEG"]) for each in values])

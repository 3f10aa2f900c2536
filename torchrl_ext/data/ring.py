"""A table that keeps its newest rows."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_ext.envs.spaces import Key
from torchrl_ext.errors import UsageError


class Ring:
    """Rows are numbered in the order written, and row `i` lies in slot `i % capacity`.

    The columns are allocated at the first write: on `device`, or mapped from files in `folder`.
    """

    def __init__(
        self, capacity: int, device: torch.device | str = "cpu", folder: Path | None = None
    ) -> None:
        self.capacity, self.device, self._folder = capacity, torch.device(device), folder
        self.columns: dict[Key, Tensor] = {}
        self.written = 0
        self._on_host: dict[Key, NDArray[Any]] = {}

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    @property
    def oldest(self) -> int:
        return self.written - len(self)

    def append(self, rows: Mapping[Key, Tensor | NDArray[Any]]) -> None:
        count = len(next(iter(rows.values())))
        if not self.columns:
            self.columns = {key: self._allocate(torch.as_tensor(v)) for key, v in rows.items()}
            if self.device.type == "cpu":  # NumPy writes a few rows ten times faster than torch.
                self._on_host = {key: column.numpy() for key, column in self.columns.items()}
        done = 0
        while done < count:
            slot = self.written % self.capacity
            fits = min(count - done, self.capacity - slot)
            for key, value in rows.items():
                part = value if fits == count else value[done : done + fits]
                if self._on_host:
                    part = part if isinstance(part, np.ndarray) else part.numpy()
                    self._on_host[key][slot : slot + fits] = part
                else:
                    self.columns[key][slot : slot + fits] = torch.as_tensor(part)
            self.written, done = self.written + fits, done + fits

    def rows(self, first: int, end: int) -> dict[Key, Tensor]:
        slots = torch.arange(first, end, device=self.device) % self.capacity
        return {key: column[slots] for key, column in self.columns.items()}

    def _allocate(self, example: Tensor) -> Tensor:
        shape = (self.capacity, *example.shape[1:])
        if self._folder is None:
            # The system hands out `empty` memory only as it is written.
            return torch.empty(shape, dtype=example.dtype, device=self.device)
        # The file has no name, so it goes when the process does, however that ends.
        with tempfile.TemporaryFile(dir=self._folder) as file:
            if hasattr(os, "posix_fallocate"):  # or a full disk would later kill the process
                try:
                    os.posix_fallocate(file.fileno(), 0, math.prod(shape) * example.itemsize)
                except OSError as error:
                    raise UsageError(f"No room for replay in {self._folder}: {error}") from None
            return torch.from_numpy(np.memmap(file, example.numpy().dtype, "r+", shape=shape))

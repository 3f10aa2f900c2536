"""A table that keeps its newest rows."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from torchrl_ext.envs.spaces import Key


class Ring:
    """Rows are numbered in the order written, and row `i` lies in slot `i % capacity`."""

    def __init__(self, capacity: int, device: torch.device | str = "cpu") -> None:
        self.capacity, self.device = capacity, torch.device(device)
        self.columns: dict[Key, Tensor] = {}
        self.written = 0

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    @property
    def oldest(self) -> int:
        return self.written - len(self)

    def append(self, rows: Mapping[Key, Tensor]) -> None:
        count = len(next(iter(rows.values())))
        if not self.columns:
            # The system hands out `empty` memory only as it is written.
            self.columns = {
                key: torch.empty(
                    (self.capacity, *value.shape[1:]), dtype=value.dtype, device=self.device
                )
                for key, value in rows.items()
            }
        done = 0
        while done < count:
            slot = self.written % self.capacity
            fits = min(count - done, self.capacity - slot)
            for key, value in rows.items():
                part = value if fits == count else value[done : done + fits]
                self.columns[key][slot : slot + fits] = part
            self.written, done = self.written + fits, done + fits

    def rows(self, first: int, end: int) -> dict[Key, Tensor]:
        slots = torch.arange(first, end, device=self.device) % self.capacity
        return {key: column[slots] for key, column in self.columns.items()}

"""Which rollout goes on from which, in a buffer that many writers fill."""

from __future__ import annotations

import torch
from torch import Tensor

_NONE = -1  # Its rows are negative, so no storage holds them.


class Links:
    """Rollouts of `steps` steps of `copies` copies are numbered in the order written."""

    def __init__(self, rows: int, steps: int, copies: int, device: torch.device | str) -> None:
        self._steps, self._rows = steps, steps * copies
        # Each rollout's predecessor and successor. The oldest may be only partly overwritten.
        self.table = torch.full((2, rows // self._rows + 2), _NONE, device=device)
        self._latest: dict[int, int] = {}

    def add(self, first_row: int, steps: int, writer: int) -> None:
        if steps != self._steps:
            raise ValueError(f"This storage takes rollouts of {self._steps} steps, not {steps}.")
        number, slots = first_row // self._rows, self.table.shape[1]
        before, self._latest[writer] = self._latest.get(writer, _NONE), number
        self.table[0, number % slots], self.table[1, number % slots] = before, _NONE
        if before > max(number - slots, _NONE):
            self.table[1, before % slots] = number

    def follow(self, rows: Tensor, offsets: Tensor, steps: int) -> Tensor:
        """`rows + offsets`, had one writer written all. They span `steps`, back if negative."""
        links, rollouts = self.table[int(steps > 0)], [rows // self._rows]
        for _ in range(-(-abs(steps) // self._steps)):
            rollouts.append(links[rollouts[-1] % len(links)])
        within = (rows % self._rows).unsqueeze(-1) + offsets
        rollout = torch.stack(rollouts, -1).gather(-1, (within // self._rows).abs())
        return rollout * self._rows + within % self._rows

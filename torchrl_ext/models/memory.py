"""A recurrent layer that forgets at the start of each episode."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """A GRU or LSTM with its state in one tensor.

    It unrolls a cell, because TorchRL's modules split sequences at episode ends by value, which
    cannot be recorded as a graph.
    """

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = nn.LSTMCell(inputs, size) if kind == "lstm" else nn.GRUCell(inputs, size)
        self.size, self.state_size = size, size * (2 if kind == "lstm" else 1)

    def forward(self, inputs: Tensor, state: Tensor, is_init: Tensor) -> Tensor:
        """The state after each step of `inputs[time, batch]`. Its first `size` are the output."""
        states = []
        for step, restarts in zip(inputs.unbind(0), is_init.unbind(0), strict=True):
            state = state.masked_fill(restarts, 0)
            if isinstance(self.cell, nn.LSTMCell):
                state = torch.cat(self.cell(step, state.chunk(2, -1)), -1)
            else:
                state = self.cell(step, state)
            states.append(state)
        return torch.stack(states)

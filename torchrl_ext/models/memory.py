"""A recurrent layer that forgets at the start of each episode."""

from __future__ import annotations

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    """A GRU or LSTM with its state in one tensor.

    TorchRL's modules split sequences at episode ends by value, which cannot be one graph, and
    torch's cells cannot run in an ensemble. So this unrolls the cell's equations.
    """

    def __init__(self, kind: str, inputs: int, size: int) -> None:
        super().__init__()
        self.is_lstm, self.size = kind == "lstm", size
        self.state_size, gates = (2 * size, 4) if self.is_lstm else (size, 3)
        self.from_input = nn.Linear(inputs, gates * size)
        self.from_state = nn.Linear(size, gates * size)

    def forward(
        self,
        inputs: Tensor,
        state: Tensor,
        is_init: Tensor | None = None,
        active: Tensor | None = None,
        burns_in: Tensor | None = None,
    ) -> Tensor:
        """The state after each step of `inputs[time, batch]`. Its first `size` are the output.

        A step that is not `active` leaves it as it was. One that `burns_in` gets no gradient.
        """
        states = []
        for step, projected in enumerate(self.from_input(inputs).unbind(0)):
            if is_init is not None:
                state = state * ~is_init[step]
            new = self._lstm(projected, state) if self.is_lstm else self._gru(projected, state)
            state = new if active is None else torch.where(active[step], new, state)
            if burns_in is not None:
                state = torch.where(burns_in[step], state.detach(), state)
            states.append(state)
        return torch.stack(states)

    def _gru(self, projected: Tensor, state: Tensor) -> Tensor:
        sizes = [2 * self.size, self.size]
        input_gates, input_new = projected.split(sizes, -1)
        state_gates, state_new = self.from_state(state).split(sizes, -1)
        reset, keep = (input_gates + state_gates).sigmoid().chunk(2, -1)
        new = (input_new + reset * state_new).tanh()
        return new + keep * (state - new)

    def _lstm(self, projected: Tensor, state: Tensor) -> Tensor:
        output, cell = state.chunk(2, -1)
        admit, keep, new, emit = (projected + self.from_state(output)).chunk(4, -1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return torch.cat([emit.sigmoid() * cell.tanh(), cell], -1)

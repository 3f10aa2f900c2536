"""TorchRL samplers in plain tensor operations, so that sampling joins the update's graph."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torchrl.data.replay_buffers import Sampler

from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs.groups import MASK

Draw = tuple[Tensor, dict[Any, Tensor]]

_FAN_OUT = 32


class UniformSampler(Sampler):
    def sample(self, storage: TransitionStorage, batch_size: int) -> Draw:
        first, end = storage.span.unbind()
        return first + torch.randint(1 << 62, (batch_size,), device=first.device) % (
            end - first
        ), {}

    def sync(self, storage: TransitionStorage, priorities: Tensor | None = None) -> None:
        """Catch up with the rows that the storage has gained, which may have `priorities`."""

    def update_priority(self, index: Tensor, priority: Tensor, *, storage: Any = None) -> None:
        pass

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        pass

    def dumps(self, path: Path) -> None:
        torch.save(self.state_dict(), path)

    def loads(self, path: Path) -> None:
        self.load_state_dict(torch.load(path, weights_only=True))

    def _empty(self) -> None:
        raise NotImplementedError("Make a new buffer instead.")


class PrioritizedSampler(UniformSampler):
    """Draws a row in proportion to `(priority + eps) ** alpha` (Schaul et al., 2016).

    A new row that brings no priority gets the largest so far. `priority_weight` is
    `probability ** -beta`, divided by the batch's largest. The sums are a tree with 32 children
    per node, so that a million rows take four passes, each over the whole batch.
    """

    def __init__(
        self,
        size: int,
        alpha: float,
        beta: float,
        eps: float = 1e-6,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__()
        self._size, self._alpha, self._eps = size, alpha, eps
        self.beta = torch.tensor(float(beta), device=device)
        self._largest = torch.ones((), device=device)
        self._levels: list[Tensor] = []  # leaves first
        while not self._levels or size > 1:
            size = -(-size // _FAN_OUT)
            self._levels.append(torch.zeros(size * _FAN_OUT, device=device))
        self._first = self._end = 0

    def sample(self, storage: TransitionStorage, batch_size: int) -> Draw:
        device = self.beta.device
        nodes = torch.zeros(batch_size, dtype=torch.int64, device=device)
        # Just under one, so that rounding cannot pass the last child that has any mass.
        draws = torch.rand(len(self._levels), batch_size, 1, device=device) * (1 - 1e-6)
        for level, draw in zip(reversed(self._levels), draws.unbind(), strict=True):
            sums = level.view(-1, _FAN_OUT)[nodes].cumsum(-1)
            # The clamp is for NaN priorities: the update reports those, and must not crash first.
            child = (sums <= draw * sums[:, -1:]).sum(-1).clamp(max=_FAN_OUT - 1)
            nodes = nodes * _FAN_OUT + child
        masses, first = self._levels[0][nodes], storage.span[0]
        weights = (masses.min() / masses) ** self.beta
        return first + (nodes - first) % self._size, {"priority_weight": weights}

    def update_priority(self, index: Tensor, priority: Tensor, *, storage: Any = None) -> None:
        """Given the `storage`, it drops the priorities of rows that have been overwritten."""
        if storage is not None:
            held = storage.holds(index)
            index, priority = index[held], priority[held]
            if not len(index):
                return
        masses = self._mass(priority)
        self._largest.copy_(torch.maximum(self._largest, masses.max()))
        nodes = index % self._size
        # A row drawn twice must not get whichever value a thread happens to write last.
        same = nodes.unsqueeze(0) == nodes.unsqueeze(1)
        self._levels[0][nodes] = torch.where(same, masses, 0).amax(1)
        for children, parents in zip(self._levels, self._levels[1:], strict=False):
            nodes = nodes // _FAN_OUT
            parents[nodes] = children.view(-1, _FAN_OUT)[nodes].sum(-1)

    def _mass(self, priority: Tensor) -> Tensor:
        return (priority.detach().abs().float() + self._eps) ** self._alpha

    def sync(self, storage: TransitionStorage, priorities: Tensor | None = None) -> None:
        end = storage.ring.written
        self._fill(max(self._first, end - self._size), storage.first, torch.zeros(()))
        masses = self._largest if priorities is None else self._mass(priorities)
        self._fill(max(self._end, storage.first), end, masses)
        self._first, self._end = storage.first, end

    def _fill(self, first: int, end: int, masses: Tensor) -> None:
        """`masses` is one for all, or those of the rows up to `end`."""
        while first < end:
            low = first % self._size
            high = min(low + end - first, self._size)
            self._levels[0][low:high] = (
                masses[first - end :][: high - low] if masses.ndim else masses
            )
            first += high - low
            for children, parents in zip(self._levels, self._levels[1:], strict=False):
                low, high = low // _FAN_OUT, -(-high // _FAN_OUT)
                torch.sum(children.view(-1, _FAN_OUT)[low:high], -1, out=parents[low:high])

    def state_dict(self) -> dict[str, Any]:
        return {"tensors": [self._largest, *self._levels], "span": (self._first, self._end)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        for own, saved in zip([self._largest, *self._levels], state_dict["tensors"], strict=True):
            own.copy_(saved)
        self._first, self._end = state_dict["span"]


def as_sequences(storage: TransitionStorage, rows: Tensor, length: int, burn_in: int) -> Draw:
    """`[batch, burn_in + length]` consecutive rows of one episode around each of `rows`.

    The mask leaves out the burn-in, unless the sequence starts its episode, and the repeats of
    the last row that pad a short one. `share` is each step's chance of being the row that was
    drawn. Weighted by it, all stored steps count alike. Unweighted, those of a short episode and
    those just before an ending count less, which makes a chance ending look rarer than it is.
    """
    steps = torch.arange(burn_in + length, device=rows.device)
    wanted = burn_in + torch.randint(length, rows.shape, device=rows.device)
    back = storage.trail(rows, -burn_in - length)
    behind = storage.steps_behind(back)
    first = back.gather(-1, behind.minimum(wanted).unsqueeze(-1)).squeeze(-1)
    onward = storage.trail(first, burn_in + length)
    ahead = storage.steps_ahead(onward).unsqueeze(-1)
    starts = (behind <= wanted).unsqueeze(-1)
    mask = (steps <= ahead) & ((steps >= burn_in) | starts)
    ways = mask * torch.where(starts, (burn_in + length - steps).clamp(max=length), 1)
    info = {MASK: mask, "share": ways / ways.sum(-1, keepdim=True)}
    return onward.gather(-1, steps.minimum(ahead)), info

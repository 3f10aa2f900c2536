"""The steps of an update. Each has a period, counted in updates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor, nn

from torchrl_ext.envs.groups import MASK
from torchrl_ext.errors import UsageError
from torchrl_ext.schedules import Schedule
from torchrl_ext.training.optimizers import Optimizer

Objective = Callable[[TensorDictBase], Mapping[str, Tensor]]


class Every:
    """Calls `action()`, such as a target network's `step`, after every so many updates."""

    optimizers: Sequence[Optimizer] = ()

    def __init__(self, every: int, action: Callable[[], object]) -> None:
        self.every, self.action = every, action

    def __call__(self, batch: TensorDictBase | None = None) -> dict[str, Tensor]:
        with torch.no_grad():
            self.action()
        return {}


class ClosedForm:
    """Calls `fit(batch)` in every update, for a model that learns without gradients."""

    every = 1
    optimizers: Sequence[Optimizer] = ()

    def __init__(self, fit: Callable[[TensorDictBase], object]) -> None:
        self._fit = fit

    def __call__(self, batch: TensorDictBase) -> dict[str, Tensor]:
        with torch.no_grad():
            self._fit(batch)
        return {}


class Descent:
    """One optimiser step on the sum of the `loss*` entries of `objective(batch)`.

    Only the `trained` modules and tensors move, at `optim.lr` unless `rates` gives one of them
    its own. The other entries are logged, and `td_error` also sets replay's priorities. With
    `chunks`, gradients are accumulated over that many parts of the batch, to save memory.
    """

    def __init__(
        self,
        objective: Objective,
        *trained: nn.Module | Tensor,
        optim: Mapping[str, Any],
        every: int = 1,
        name: str = "",
        rates: Mapping[str, tuple[nn.Module, Schedule | None]] | None = None,
        chunks: int = 1,
    ) -> None:
        self.every, self._objective, self._chunks = every, objective, chunks
        self._max_norm, self._suffix = optim["max_grad_norm"], f"_{name}" if name else ""
        remaining = dict.fromkeys(p for part in trained for p in _parameters(part))
        if not remaining:
            raise UsageError("A Descent needs something to train: pass its modules or tensors.")
        self.optimizers: list[Optimizer] = []
        for label, (module, lr) in (rates or {}).items():
            own = _parameters(module)
            remaining = {p: None for p in remaining if p not in set(own)}
            lr = optim["lr"] if lr is None else lr
            self.optimizers.append(Optimizer(own, optim, lr, f"_{label}"))
        if remaining:
            self.optimizers.append(Optimizer(list(remaining), optim, optim["lr"], self._suffix))
        self._parameters = [p for optimizer in self.optimizers for p in optimizer.parameters]

    def __call__(self, batch: TensorDictBase) -> dict[str, Tensor]:
        if len(batch) % self._chunks and MASK not in batch:  # A mask weighs unequal ones.
            raise UsageError(f"{self._chunks} chunks do not divide a batch of {len(batch)} rows.")
        chunks = batch.chunk(self._chunks) if self._chunks > 1 else [batch]
        outputs, gradients = self._differentiate(chunks[0], batch)
        for chunk in chunks[1:]:
            more, to_add = self._differentiate(chunk, batch)
            gradients = torch._foreach_add(gradients, to_add)
            outputs = {k: torch.cat(torch.atleast_1d(v, more[k])) for k, v in outputs.items()}
        if self._max_norm:
            norm = outputs[f"grad_norm{self._suffix}"] = nn.utils.get_total_norm(gradients)
            scale = (self._max_norm / (norm + 1e-6)).clamp(max=1)
            gradients = torch._foreach_mul(gradients, scale)
        for optimizer in self.optimizers:
            optimizer.step(gradients[: len(optimizer.parameters)])
            gradients = gradients[len(optimizer.parameters) :]
        return outputs

    def _differentiate(
        self, batch: TensorDictBase, whole: TensorDictBase
    ) -> tuple[dict[str, Tensor], tuple[Tensor, ...]]:
        mask = batch.get(MASK, None)
        outputs = {name: masked(value, mask) for name, value in self._objective(batch).items()}
        losses = [value.mean() for name, value in outputs.items() if name.startswith("loss")]
        if not losses:
            raise UsageError(f"No entry of the objective starts with 'loss': {list(outputs)}.")
        total = sum(losses[1:], losses[0])
        if self._chunks > 1:
            share = (
                1 / self._chunks if mask is None else mask.sum() / whole[MASK].sum().clamp_min(1)
            )
            total = total * share
        gradients = torch.autograd.grad(total, self._parameters, materialize_grads=True)
        return {name: value.detach() for name, value in outputs.items()}, gradients


def masked(value: Tensor, mask: Tensor | None, fill: float | None = None) -> Tensor:
    """A per-step figure with `fill`, or the mean of the rest, for padding and absent agents."""
    if mask is None or value.shape[: mask.ndim] != mask.shape:
        return value
    mask = expand_as_right(mask, value)
    mean = torch.where(mask, value, 0).sum() / mask.sum().clamp_min(1)
    return torch.where(mask, value, mean if fill is None else fill)


def _parameters(part: nn.Module | Tensor) -> list[Tensor]:
    found = [part] if isinstance(part, Tensor) else part.parameters()
    return [parameter for parameter in found if parameter.requires_grad]


Phase = Descent | Every | ClosedForm

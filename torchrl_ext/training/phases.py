"""The steps of an update. Each has a period, counted in updates."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_ext.errors import UsageError
from torchrl_ext.training.optimizers import Optimizer
from torchrl_ext.training.schedules import Scheduled


class Every:
    """Calls `action()`, such as a target network's `step`, after every so many updates."""

    def __init__(self, every: int, action: Callable[[], object]) -> None:
        self.every, self._action = every, action
        self.schedules: list[Scheduled] = []

    def __call__(self, batch: TensorDictBase) -> dict[str, Tensor]:
        with torch.no_grad():
            self._action()
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass


class Descent:
    """One optimiser step on the sum of the `loss*` entries of `objective(batch)`.

    Only the `trained` modules and tensors move. The other entries are logged.
    """

    def __init__(
        self,
        objective: Callable[[TensorDictBase], Mapping[str, Tensor]],
        *trained: nn.Module | Tensor,
        optim: Mapping[str, Any],
        every: int = 1,
        name: str = "",
    ) -> None:
        self.every, self._objective = every, objective
        found = [
            p for part in trained for p in ([part] if torch.is_tensor(part) else part.parameters())
        ]
        self.parameters = [p for p in dict.fromkeys(found) if p.requires_grad]
        if not self.parameters:
            raise UsageError("A Descent needs something to train: pass its modules or tensors.")
        self._optimizer = Optimizer(self.parameters, optim)
        self._max_norm = optim["max_grad_norm"]
        self._suffix = f"_{name}" if name else ""
        self._optimizer.lr.name += self._suffix
        self.schedules = [self._optimizer.lr]

    def __call__(self, batch: TensorDictBase) -> dict[str, Tensor]:
        outputs = dict(self._objective(batch).items())
        losses = [value.mean() for name, value in outputs.items() if name.startswith("loss")]
        if not losses:
            raise UsageError(f"No entry of the objective starts with 'loss': {list(outputs)}.")
        total = sum(losses[1:], losses[0])
        gradients = torch.autograd.grad(total, self.parameters, materialize_grads=True)
        if self._max_norm:
            norm = outputs[f"grad_norm{self._suffix}"] = nn.utils.get_total_norm(gradients)
            scale = (self._max_norm / (norm + 1e-6)).clamp(max=1)
            gradients = torch._foreach_mul(gradients, scale)
        self._optimizer.step(gradients)
        return outputs

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._optimizer.load_state_dict(state)


Phase = Descent | Every

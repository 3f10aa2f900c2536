"""Torch's functional optimiser, with all of its state in tensors that exist from the start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from torchrl_ext.graph import for_inductor
from torchrl_ext.schedules import Schedule, Scheduled

# RMSprop is Adam with no momentum and no bias correction, which has faded by this many steps.
_PAST_BIAS_CORRECTION = 1e7


class Optimizer:
    """Adam or RMSprop, with decoupled weight decay. RMSprop's smoothing is the second beta."""

    def __init__(
        self, parameters: Sequence[Tensor], config: Mapping[str, Any], lr: Schedule, suffix: str
    ) -> None:
        self.parameters, self.suffix = list(parameters), suffix
        self._eps, self._decay = float(config["eps"]), float(config["weight_decay"])
        self._betas = [float(beta) for beta in config["betas"]]
        self._lr, self._steps = (torch.zeros((), device=parameters[0].device) for _ in range(2))
        if config["name"] == "rmsprop":
            self._betas[0] = 0.0
            self._steps += _PAST_BIAS_CORRECTION
        self.lr = Scheduled(f"lr{suffix}", self._lr, lr)
        self._means, self._squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        fused = not for_inductor()
        adam(
            self.parameters,
            list(map(_laid_out_like, gradients, self.parameters)),
            self._means,
            self._squares,
            [],
            [self._steps.clone() for _ in self.parameters],
            fused=fused,
            foreach=False,
            differentiable=not fused,  # the branch that never reads a tensor as a number
            decoupled_weight_decay=True,
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=self._lr if fused else self._lr.clamp_min(1e-30),  # that branch divides by it
            weight_decay=self._decay,
            eps=self._eps,
            maximize=False,
        )
        self._steps += 1

    def last_step_size(self) -> float:
        """How far the latest step moved the parameters. Derived here, so that steps stay cheap."""
        steps = max(self._steps.item(), 1)
        mean_bias, square_bias = (1 - beta**steps for beta in self._betas)
        sizes = [  # one tensor at a time, since a model may be large
            (mean / (square / square_bias).sqrt_().add_(self._eps)).norm()
            for mean, square in zip(self._means, self._squares, strict=True)
        ]
        return self.lr.value / mean_bias * torch.stack(sizes).norm().item()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": [self._steps], "means": self._means, "squares": self._squares}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, tensors in self.state_dict().items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)


def _laid_out_like(gradient: Tensor, parameter: Tensor) -> Tensor:
    """The fused step reads raw memory, so a gradient must lie as its parameter does."""
    if parameter.is_contiguous():
        return gradient.contiguous()
    return torch.empty_like(parameter).copy_(gradient)

"""Torch's functional optimisers, with all of their state in tensors that exist from the start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

from torchrl_ext.graph import for_inductor
from torchrl_ext.training.schedules import Scheduled


class Optimizer:
    """Adam, or AdamW if `weight_decay` is set."""

    def __init__(self, parameters: Sequence[Tensor], config: Mapping[str, Any]) -> None:
        self.parameters = list(parameters)
        self._eps, self._decay = float(config["eps"]), float(config["weight_decay"])
        self._betas = [float(beta) for beta in config["betas"]]
        self._lr, self._steps = (torch.zeros((), device=parameters[0].device) for _ in range(2))
        self.lr = Scheduled("lr", self._lr, config["lr"])
        self._means, self._squares = ([torch.zeros_like(p) for p in parameters] for _ in range(2))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor]) -> None:
        fused = not for_inductor()
        adam(
            self.parameters,
            [gradient.contiguous() for gradient in gradients],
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
            lr=self._lr,
            weight_decay=self._decay,
            eps=self._eps,
            maximize=False,
        )
        self._steps += 1

    def state_dict(self) -> dict[str, Any]:
        return {"steps": [self._steps], "means": self._means, "squares": self._squares}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, tensors in self.state_dict().items():
            for tensor, saved in zip(tensors, state[name], strict=True):
                tensor.copy_(saved)

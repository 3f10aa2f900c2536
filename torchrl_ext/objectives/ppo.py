"""TorchRL's PPO loss, without the two reads of tensor values that would split its graph."""

from __future__ import annotations

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Size, Tensor
from torch.distributions import Distribution
from torchrl import objectives

from torchrl_ext.envs.groups import MASK


class ClipPPOLoss(objectives.ClipPPOLoss):
    """Uses the squared error for values, and adds `kl`: an estimate that is never negative."""

    def __init__(
        self, actor: Any, critic: Any, *, clip_value: float | None = None, **options: Any
    ) -> None:
        defaults = {"loss_critic_type": "l2", "functional": False}
        super().__init__(actor, critic, **defaults | options)
        self.clip_value = clip_value  # a plain number, since the parent branches on it

    def _get_entropy(self, dist: Distribution, adv_shape: Size) -> Tensor:
        return dist.entropy().unsqueeze(-1)

    def _log_weight(self, tensordict: TensorDictBase, adv_shape: Size) -> tuple[Any, ...]:
        log_weight, dist, kl, *others = super()._log_weight(tensordict, adv_shape)
        if (mask := tensordict.get(MASK, None)) is not None:  # The parent masks only its losses.
            log_weight, kl = (torch.where(mask[..., None], each, 0) for each in (log_weight, kl))
        return log_weight, dist, kl, *others

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        losses = super().forward(tensordict)
        losses["kl"] = losses["mean_ratio"] - 1 + losses["kl_approx"]
        if (mask := tensordict.get(MASK, None)) is not None:
            for name in ("kl", "clip_fraction"):
                losses[name] = losses[name] * mask.numel() / mask.sum().clamp_min(1)
        return losses.exclude("kl_approx", "ESS", "mean_ratio")

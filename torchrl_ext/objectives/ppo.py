"""TorchRL's PPO loss, without the two reads of tensor values that would split its graph."""

from __future__ import annotations

from typing import Any

from tensordict import TensorDictBase
from torch import Size, Tensor
from torch.distributions import Distribution
from torchrl import objectives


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

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        losses = super().forward(tensordict)
        losses["kl"] = losses["mean_ratio"] - 1 + losses["kl_approx"]
        return losses.exclude("kl_approx", "ESS", "mean_ratio")

"""The loss of the Online Decision Transformer (Zheng et al., 2022)."""

from __future__ import annotations

from torch import Tensor
from torch.distributions import Distribution
from torchrl import objectives


class OnlineDTLoss(objectives.OnlineDTLoss):
    """With the exact entropy. TorchRL's estimate needs `rsample`, which a choice does not have."""

    def get_entropy_bonus(self, dist: Distribution) -> Tensor:
        return dist.entropy()

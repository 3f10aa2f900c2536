"""REDQ's losses as separate calls, so that its twenty critic steps do not each train the actor."""

from __future__ import annotations

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import SACLoss


class REDQLoss(SACLoss):
    """SAC whose target is the minimum over a random few critics, and whose actor uses the mean.

    TorchRL's `REDQLoss` computes all of its losses in one pass, and ignores n-step discounts.
    """

    def __init__(self, *args: Any, critics_per_target: int = 2, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.critics_per_target = critics_per_target

    def _compute_target_v2(self, batch: TensorDictBase) -> Tensor:
        with torch.no_grad():
            order = torch.rand(self.num_qvalue_nets, device=self.device).argsort()
            chosen = self.target_qvalue_network_params.data[order[: self.critics_per_target]]
            values, log_prob = self._sampled_values(batch["next"], chosen)
            soft_value = (values.amin(0) - self._alpha * log_prob).unsqueeze(-1)
            return self.value_estimator.value_estimate(batch, next_value=soft_value).squeeze(-1)

    def actor_loss(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        values, log_prob = self._sampled_values(batch, self._cached_detached_qvalue_params)
        weights = self._maybe_get_priority_weight(batch)
        loss = self._reduce_loss(self._alpha * log_prob - values.mean(0), batch, weights=weights)
        return loss, {"log_prob": log_prob.detach()}

    def _sampled_values(
        self, view: TensorDictBase, critics: TensorDictBase
    ) -> tuple[Tensor, Tensor]:
        action, log_prob = self.actor_network.get_dist(view.copy()).rsample_and_log_prob()
        inputs = view.select(*self.qvalue_network.in_keys, strict=False).set("action", action)
        return self._vmap_qnetworkN0(inputs, critics)["state_action_value"].squeeze(-1), log_prob

"""DQN's losses, each returning `loss` and the `td_error` that sets a priority."""

from __future__ import annotations

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl import objectives


class DQNLoss(objectives.DQNLoss):
    """TorchRL's loss. Its own `td_error` is squared, which would double priorities' exponent."""

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        return super().forward(batch).set("td_error", batch["td_error"].sqrt())


class DistributionalDQNLoss(objectives.DQNLoss):
    """The categorical loss of Bellemare et al. (2017).

    TorchRL's `DistributionalDQNLoss` reads tensors as numbers and moves them to the CPU, so it
    cannot be one graph.
    """

    def forward(self, batch: TensorDictBase) -> dict[str, Tensor]:
        network = self.value_network
        log_probs = _of_action(network.distributions(batch.copy()), batch["action"])
        with torch.no_grad():
            following = batch["next"].copy()
            with self.target_value_network_params.to_module(network, preserve_module_state=False):
                targets = network.distributions(following)
            online = network.distributions(following) if self.double_dqn else targets
            best = network.values(online, following).argmax(-1, keepdim=True)
            discount = self.value_estimator.gamma ** batch.get("steps_to_next_obs", 1)
            shifted = following["reward"] + discount * ~following["terminated"] * network.support
            masses = _of_action(targets, best).exp()
            target = project(shifted, masses, network.support)
        cross_entropy = -(target * log_probs).sum(-1)
        weights = self._maybe_get_priority_weight(batch)
        loss = self._reduce_loss(cross_entropy, batch, weights=weights)
        outside = (shifted < network.support[0]) | (shifted > network.support[-1])
        return {
            "loss": loss,
            "td_error": cross_entropy,
            "mass_outside_support": (masses * outside).sum(-1),
        }


def project(values: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Share each value's probability between the two atoms of the even `support` beside it."""
    position = (values.clamp(support[0], support[-1]) - support[0]) / (support[1] - support[0])
    lower = position.floor().nan_to_num().clamp(0, len(support) - 2)
    upper_part = probabilities * (position - lower)
    result = torch.zeros_like(probabilities).scatter_add(
        -1, lower.long(), probabilities - upper_part
    )
    return result.scatter_add(-1, lower.long() + 1, upper_part)


def _of_action(per_action: Tensor, action: Tensor) -> Tensor:
    index = action.unsqueeze(-1).expand(*action.shape, per_action.shape[-1])
    return per_action.gather(-2, index).squeeze(-2)

"""The losses of conservative Q-learning (Kumar et al., 2020)."""

from __future__ import annotations

import math
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl import objectives

from torchrl_ext.objectives.dqn import DQNLoss


class CQLLoss(objectives.CQLLoss):
    """TorchRL's loss, with the same penalty and `max_q_backup` computed another way.

    Its own repeats each observation before the actor, which runs that twenty times over, loses
    the keys of a Dict observation and scrambles a sequence's time.
    """

    def __init__(self, *args: Any, num_qvalue_nets: int = 2, **kwargs: Any) -> None:
        assert num_qvalue_nets == 2, "TorchRL's loss has two critics."
        super().__init__(*args, **kwargs)
        self.set_keys(log_prob="log_prob")  # as SAC's loss calls it

    def cql_loss(self, batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """log Σ exp Q(s, a) − Q(s, the data's action), which `q_loss` has left in the batch.

        The sum is importance-sampled, from uniform actions and the policy's at s and at s'.
        """
        with torch.no_grad():
            uniform = torch.rand_like(
                batch["action"].expand(self.num_random, *batch["action"].shape)
            )
            draws = [(2 * uniform - 1, torch.full_like(uniform, math.log(0.5)).sum(-1))]
            draws += [self._drawn(batch), self._drawn(batch["next"])]
            actions, log_probs = map(torch.cat, zip(*draws, strict=True))
        values = self._values(batch, actions, self.qvalue_network_params)
        weighted = (values.squeeze(-1) - log_probs) / self.temperature
        of_data = torch.stack([batch["pred_q1"], batch["pred_q2"]]).squeeze(-1)
        gaps = self.min_q_weight * (self.temperature * weighted.logsumexp(1) - of_data)
        batch["cql_q1_loss"], batch["cql_q2_loss"] = gaps.unbind()
        if self.with_lagrange:
            gaps = self._alpha_prime.detach() * (gaps - self.target_action_gap)
        return self._reduce_loss(gaps.sum(0), batch), {}

    @torch.no_grad()
    def _get_value_v(self, batch: TensorDictBase, alpha: Tensor, actor: Any, critics: Any) -> Any:
        if not self.max_q_backup:
            return super()._get_value_v(batch, alpha, actor, critics)
        actions, _ = self._drawn(batch["next"])
        best = self._values(batch["next"], actions, critics).amax(1).amin(0)
        batch["next", self.value_estimator.tensor_keys.value] = best
        return self.value_estimator.value_estimate(batch).squeeze(-1)

    def _drawn(self, view: TensorDictBase) -> tuple[Tensor, Tensor]:
        return self.actor_network.get_dist(view.copy()).rsample_and_log_prob((self.num_random,))

    def _values(self, view: TensorDictBase, actions: Tensor, critics: TensorDictBase) -> Tensor:
        """`[critics, draws, ..., 1]`, of `[draws, ...]` actions."""
        seen = view.select(*self.qvalue_network.in_keys, strict=False).exclude("action")
        asked = seen.expand(len(actions), *view.shape).set("action", actions)
        return self._vmap_qvalue_networkN0(asked, critics)["state_action_value"]


class DiscreteCQLLoss(DQNLoss):
    """DQN's loss and the penalty.

    TorchRL's `DiscreteCQLLoss` bootstraps from the network that it trains, not from its target.
    """

    def __init__(self, *args: Any, min_q_weight: float = 1.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.min_q_weight = min_q_weight

    def forward(self, batch: TensorDictBase) -> TensorDictBase:
        values = self.value_network(batch.copy())["action_value"]
        gap = values.logsumexp(-1) - values.gather(-1, batch["action"]).squeeze(-1)
        penalty = self.min_q_weight * self._reduce_loss(gap, batch)
        return super().forward(batch).set("loss_cql", penalty)

"""IMPALA (Espeholt et al., 2018).

Actors go on collecting while the learner updates, so their weights lag behind. Each round of
their rollouts gets one gradient step, with targets and advantages that V-trace has corrected.
"""

import torch
from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl_ext.sota.ppo import actor_and_critic

from torchrl_ext import recipe
from torchrl_ext.data import OnPolicy
from torchrl_ext.envs import Group
from torchrl_ext.models import Policy
from torchrl_ext.objectives import VTrace
from torchrl_ext.training import Descent, Learner, Run, Scheduled, Update


def impala(group: Group, cfg: DictConfig) -> tuple[Learner, VTrace]:
    actor, critic = actor_and_critic(group, cfg)
    entropy_coeff, critic_coeff = torch.zeros((), device=group.device), cfg.loss.critic_coeff

    def loss(batch: TensorDictBase) -> dict[str, Tensor]:
        distribution, value = actor.get_dist(batch), critic(batch)["state_value"]
        log_prob, entropy = distribution.log_prob(batch["action"]), distribution.entropy()
        return {
            "loss_objective": -log_prob * batch["advantage"].squeeze(-1),
            "loss_critic": critic_coeff * (value - batch["value_target"]).square(),
            "loss_entropy": -entropy_coeff * entropy,
            "entropy": entropy,
            "ratio_distance": (batch["ratio"] - 1).abs(),
        }

    learner = Learner(
        actor,
        nn.ModuleList([actor, critic]),
        Descent(loss, actor, critic, optim=cfg.optim),
        schedules=[Scheduled("entropy_coeff", entropy_coeff, cfg.entropy_coeff)],
    )
    returns = cfg.normalize.returns
    return learner, VTrace(actor, critic, cfg.gamma, normalize_returns=returns, **cfg.vtrace)


@recipe("impala")
def train(cfg: DictConfig, run: Run) -> None:
    learners, vtraces = zip(*run.each_group(impala), strict=True)
    policy = Policy([learner.actor for learner in learners], cfg.normalize.observations)
    rounds = OnPolicy(
        run.collect(policy, cfg.rollout_steps),
        vtraces,
        epochs=1,
        batch_size=None,
        normalize_advantages=cfg.normalize.advantages,
        sequence_length=cfg.model.sequence_length,
    )
    run.fit(rounds, Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

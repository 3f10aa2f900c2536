"""Soft actor-critic for discrete actions (Christodoulou, 2019).

The critics value every action at once, so SAC's expectations are sums and need no samples.
"""

import math

from omegaconf import DictConfig
from torchrl.objectives import DiscreteSACLoss
from torchrl_ext.sota.sac import soft_learner, soft_options

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import DiscreteQCritic, StochasticActor
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Learner, Run, Update


def discrete_sac(group: Group, cfg: DictConfig) -> Learner:
    critics = [DiscreteQCritic(group, cfg.model, **cfg.critic) for _ in range(cfg.num_critics)]
    actor = StochasticActor(group, cfg.model)
    entropy = cfg.entropy_share * math.log(actor.actions.logits)
    loss = with_critics(
        DiscreteSACLoss,
        actor,
        critics,
        action_space="categorical",
        loss_function="l2",
        **soft_options(cfg, entropy),
    )
    return soft_learner(actor, loss, loss.qvalue_loss, cfg)


@recipe("discrete_sac")
def train(cfg: DictConfig, run: Run) -> None:
    learners = [discrete_sac(group, cfg) for group in run.groups]
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

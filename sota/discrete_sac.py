"""Soft actor-critic for discrete actions (Christodoulou, 2019).

The critics value every action at once, so SAC's expectations are sums and need no samples.
"""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import DiscreteSACLoss
from torchrl_ext.sota.sac import soft_learner

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import DiscreteQCritic, StochasticActor
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Learner, Run, Update


def discrete_sac(group: Group, cfg: DictConfig) -> Learner:
    critics = [DiscreteQCritic(group, cfg.model, **cfg.critic) for _ in range(cfg.num_critics)]
    actor = StochasticActor(group, cfg.model)
    # The loss wants a target entropy, but `soft_learner` uses the one below.
    options = {"action_space": "categorical", "loss_function": "l2", "target_entropy": 0.0}
    loss = with_critics(DiscreteSACLoss, actor, critics, **options, **cfg.loss)

    def target_entropy(batch: TensorDictBase) -> Tensor:
        """A share of the most that each state allows, so that it can be reached under any mask."""
        every = batch["action"].new_ones(actor.actions.logits)
        legal = batch.get("action_mask", every).sum(-1)
        return cfg.entropy_share * legal.clamp_min(1).log()

    return soft_learner(
        actor, loss, loss.qvalue_loss, cfg, tau=cfg.tau, target_entropy=target_entropy
    )


@recipe("discrete_sac")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(discrete_sac)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

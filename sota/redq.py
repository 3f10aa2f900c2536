"""Randomised ensembled double Q-learning (Chen et al., 2021).

SAC with many updates per frame, kept stable by a large ensemble: the target is the minimum over
a random few critics, and the actor follows the mean of all.
"""

from omegaconf import DictConfig
from torchrl_ext.sota.sac import soft_learner, soft_options

from torchrl_ext import UsageError, recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import QCritic, SquashedGaussianActor
from torchrl_ext.objectives import REDQLoss, with_critics
from torchrl_ext.training import Learner, Run, Update


def redq(group: Group, cfg: DictConfig) -> Learner:
    actor = SquashedGaussianActor(group, cfg.model)
    if cfg.critics_per_target > cfg.num_critics:
        raise UsageError(f"critics_per_target must be at most num_critics={cfg.num_critics}.")
    critics = [QCritic(group, cfg.model, **cfg.critic) for _ in range(cfg.num_critics)]
    loss = with_critics(
        REDQLoss,
        actor,
        critics,
        critics_per_target=cfg.critics_per_target,
        loss_function="l2",
        **soft_options(cfg, -actor.actions.size),
    )
    return soft_learner(actor, loss, loss.qvalue_v2_loss, cfg, tau=cfg.tau)


@recipe("redq")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(redq)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

"""CrossQ (Bhatt et al., 2024).

SAC without target networks. The critics are batch-normalised and see (s, a) and (s', a') in one
batch, so that both are scaled by the same statistics.
"""

from omegaconf import DictConfig
from torchrl.objectives import CrossQLoss
from torchrl_ext.sota.sac import soft_learner, soft_options

from torchrl_ext import UsageError, recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import QCritic, SquashedGaussianActor
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Learner, Run, Update


def crossq(group: Group, cfg: DictConfig) -> Learner:
    actor = SquashedGaussianActor(group, cfg.model)
    if cfg.model.memory:
        raise UsageError("crossq joins two batches into one, so it cannot use model.memory.")
    critics = [QCritic(group, cfg.model, **cfg.critic) for _ in range(cfg.num_critics)]
    loss = with_critics(
        CrossQLoss, actor, critics, loss_function="l2", **soft_options(cfg, -actor.actions.size)
    )
    return soft_learner(actor, loss, loss.qvalue_loss, cfg, tau=None)


@recipe("crossq")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(crossq)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

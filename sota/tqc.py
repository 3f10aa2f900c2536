"""Truncated quantile critics (Kuznetsov et al., 2020).

SAC whose critics predict quantiles of the return. The target pools those of all critics and
drops the highest, which sets how much overestimation is removed.
"""

from omegaconf import DictConfig
from torchrl.objectives import TQCLoss
from torchrl_ext.sota.sac import soft_learner, soft_options

from torchrl_ext import UsageError, recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import QCritic, SquashedGaussianActor
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Learner, Run, Update


def tqc(group: Group, cfg: DictConfig) -> Learner:
    actor = SquashedGaussianActor(group, cfg.model)
    if cfg.dropped_quantiles >= cfg.quantiles:
        raise UsageError(f"dropped_quantiles must be below quantiles={cfg.quantiles}.")
    if group.agents:
        raise UsageError("tqc needs a single-agent env. sac, td3 and ppo serve teams.")
    critics = [
        QCritic(group, cfg.model, cfg.quantiles, **cfg.critic) for _ in range(cfg.num_critics)
    ]
    loss = with_critics(
        TQCLoss,
        actor,
        critics,
        top_quantiles_to_drop_per_net=cfg.dropped_quantiles,
        **soft_options(cfg, -actor.actions.size),
    )
    return soft_learner(actor, loss, loss.qvalue_v2_loss, cfg, tau=cfg.tau)


@recipe("tqc")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(tqc)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

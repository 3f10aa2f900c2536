"""Deep Q-learning (Mnih et al., 2015).

Double targets, a dueling head, n-step returns, a distribution of values, noisy layers and
priorities are options. With all of them it is Rainbow (Hessel et al., 2018). On a multi-agent
env it is independent Q-learning (Tan, 1993).
"""

from omegaconf import DictConfig
from torch import nn
from torchrl.objectives import HardUpdate, LossModule, SoftUpdate

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import QActor
from torchrl_ext.objectives import DistributionalDQNLoss, DQNLoss
from torchrl_ext.training import Descent, Every, Learner, Run, Scheduled, Update


def dqn(group: Group, cfg: DictConfig) -> Learner:
    actor = QActor(group, cfg.model, **cfg.actor)
    kind = DistributionalDQNLoss if actor.atoms > 1 else DQNLoss
    return q_learner(actor, kind(actor, action_space="categorical", **cfg.loss), cfg)


def q_learner(actor: QActor, loss: LossModule, cfg: DictConfig, *also: nn.Module) -> Learner:
    """The targets are copied every `target_every` frames, or with `tau` follow at each update."""
    loss.make_value_estimator(gamma=cfg.gamma, device=actor.group.device)
    if cfg.tau:
        targets = Every(1, SoftUpdate(loss, tau=cfg.tau).step)
    else:
        updates_per_copy = max(round(cfg.target_every * cfg.updates_per_frame), 1)
        targets = Every(updates_per_copy, HardUpdate(loss, value_network_update_interval=1).step)
    return Learner(
        actor,
        loss,
        Descent(loss, actor, *also, optim=cfg.optim),
        targets,
        schedules=[Scheduled("epsilon", actor.epsilon, cfg.epsilon)],
    )


@recipe("dqn")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(dqn)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

"""Deep Q-learning (Mnih et al., 2015).

Double targets, a dueling head, n-step returns, a distribution of values, noisy layers and
priorities are options. With all of them it is Rainbow (Hessel et al., 2018).
"""

from omegaconf import DictConfig
from torchrl.objectives import HardUpdate

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import QActor
from torchrl_ext.objectives import DistributionalDQNLoss, DQNLoss
from torchrl_ext.training import Descent, Every, Learner, Run, Scheduled, Update


def dqn(group: Group, cfg: DictConfig) -> Learner:
    actor = QActor(group, cfg.model, **cfg.actor)
    kind = DistributionalDQNLoss if actor.atoms > 1 else DQNLoss
    loss = kind(actor, action_space="categorical", **cfg.loss)
    loss.make_value_estimator(gamma=cfg.gamma, device=group.device)
    updates_per_copy = max(round(cfg.target_every * cfg.updates_per_frame), 1)
    return Learner(
        actor,
        loss,
        Descent(loss, actor, optim=cfg.optim),
        Every(updates_per_copy, HardUpdate(loss, value_network_update_interval=1).step),
        schedules=[Scheduled("epsilon", actor.epsilon, cfg.epsilon)],
    )


@recipe("dqn")
def train(cfg: DictConfig, run: Run) -> None:
    learners = [dqn(group, cfg) for group in run.groups]
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

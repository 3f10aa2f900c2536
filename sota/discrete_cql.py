"""Conservative Q-learning for a discrete action: DQN's error, plus log Σ exp Q(s, ·) − Q(s, a)."""

from omegaconf import DictConfig
from torchrl_ext.sota.dqn import q_learner

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import QActor
from torchrl_ext.objectives import DiscreteCQLLoss
from torchrl_ext.training import Learner, Run, Update


def discrete_cql(group: Group, cfg: DictConfig) -> Learner:
    actor = QActor(group, cfg.model, **cfg.actor)
    return q_learner(actor, DiscreteCQLLoss(actor, action_space="categorical", **cfg.loss), cfg)


@recipe("discrete_cql")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(discrete_cql)
    run.fit(run.offline(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

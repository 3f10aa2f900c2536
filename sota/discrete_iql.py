"""Implicit Q-learning for a discrete action, whose critics value every action at once."""

from omegaconf import DictConfig
from torchrl.objectives import DiscreteIQLLoss
from torchrl_ext.sota.iql import implicit_learner

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import DiscreteQCritic, StochasticActor, ValueCritic
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Learner, Run, Update


def discrete_iql(group: Group, cfg: DictConfig) -> Learner:
    critics = [DiscreteQCritic(group, cfg.model, **cfg.critic) for _ in range(2)]
    actor = StochasticActor(group, cfg.model)
    value = ValueCritic(group, cfg.model, **cfg.critic)
    options = {"value_network": value, "action_space": "categorical", "loss_function": "l2"}
    loss = with_critics(DiscreteIQLLoss, actor, critics, **options, **cfg.loss)
    loss.set_keys(state_action_value="action_value")
    return implicit_learner(actor, loss, cfg)


@recipe("discrete_iql")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(discrete_iql)
    run.fit(run.offline(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

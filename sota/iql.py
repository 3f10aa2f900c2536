"""Implicit Q-learning (Kostrikov et al., 2022), which never values an action outside the data."""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import IQLLoss, SoftUpdate

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import ActionLayout, Actor, QCritic, StochasticActor, ValueCritic
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Descent, Every, Learner, Run, Update


def iql(group: Group, cfg: DictConfig) -> Learner:
    ActionLayout.bounded(group)
    actor = StochasticActor(group, cfg.model)
    critics = [QCritic(group, cfg.model, **cfg.critic) for _ in range(2)]
    value = ValueCritic(group, cfg.model, **cfg.critic)
    options = {"value_network": value, "loss_function": "l2", **cfg.loss}
    return implicit_learner(actor, with_critics(IQLLoss, actor, critics, **options), cfg)


def implicit_learner(actor: Actor, loss: IQLLoss, cfg: DictConfig) -> Learner:
    """The value first, then the actor and the critics against the new value, then the targets."""
    loss.make_value_estimator(gamma=cfg.gamma, device=actor.group.device)

    def value_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """Makes V(s) a high expectile of min Q'(s, a) over the data's actions."""
        return {"loss_value": loss.value_loss(batch)[0]}

    def actor_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """−log π(a | s), weighted by exp(temperature × (min Q'(s, a) − V(s))), at most 100."""
        return {"loss_actor": loss.actor_loss(batch)[0]}

    def critic_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """The squared error against r + γ V(s')."""
        return {"loss_qvalue": loss.qvalue_loss(batch)[0]}

    return Learner(
        actor,
        loss,
        Descent(value_loss, loss.value_network_params, optim=cfg.optim, name="value"),
        Descent(actor_loss, actor, optim=cfg.optim),
        Descent(critic_loss, loss.qvalue_network_params, optim=cfg.optim, name="critic"),
        Every(1, SoftUpdate(loss, tau=cfg.tau).step),
    )


@recipe("iql")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(iql)
    run.fit(run.offline(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

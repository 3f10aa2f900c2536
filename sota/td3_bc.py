"""TD3 whose actor is also drawn to the dataset's actions (Fujimoto and Gu, 2021)."""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import SoftUpdate, TD3BCLoss

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import DeterministicActor, QCritic, running_statistics
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Descent, Every, Learner, Run, Update


def td3_bc(group: Group, cfg: DictConfig) -> Learner:
    actor = DeterministicActor(group, cfg.model)
    critics = [QCritic(group, cfg.model, **cfg.critic) for _ in range(cfg.num_critics)]
    options = {"bounds": (-1.0, 1.0), "loss_function": "l2", **cfg.loss}
    loss = with_critics(TD3BCLoss, actor, critics, **options)
    loss.make_value_estimator(gamma=cfg.gamma, device=group.device)

    def critic_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """The squared error against r + γ min Q'(s', π'(s') + clipped noise)."""
        value, details = loss.qvalue_loss(batch)
        return {"loss_qvalue": value, "qvalue": details["pred_value"].mean(0)}

    def actor_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """(π(s) − a)² − α Q(s, π(s)) / mean |Q|."""
        with running_statistics(loss.qvalue_network):
            value, details = loss.actor_loss(batch)
        return {"loss_actor": value, "action_error": details["bc_loss"]}

    return Learner(
        actor,
        loss,
        Descent(critic_loss, loss.qvalue_network_params, optim=cfg.optim, name="critic"),
        Descent(actor_loss, actor, optim=cfg.optim, every=cfg.policy_delay),
        Every(cfg.policy_delay, SoftUpdate(loss, tau=cfg.tau).step),
    )


@recipe("td3_bc")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(td3_bc)
    run.fit(run.offline(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

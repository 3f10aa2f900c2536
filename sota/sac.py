"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018).

With dropout and layer norm in the critics and many updates per frame, it is DroQ.
"""

from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import LossModule, SACLoss, SoftUpdate

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import Actor, QCritic, SquashedGaussianActor, running_statistics
from torchrl_ext.objectives import with_critics
from torchrl_ext.training import Descent, Every, Learner, Run, Update


def sac(group: Group, cfg: DictConfig) -> Learner:
    actor = SquashedGaussianActor(group, cfg.model)
    critics = [QCritic(group, cfg.model, **cfg.critic) for _ in range(cfg.num_critics)]
    loss = with_critics(
        SACLoss, actor, critics, loss_function="l2", **soft_options(cfg, -actor.actions.size)
    )
    return soft_learner(actor, loss, loss.qvalue_v2_loss, cfg, tau=cfg.tau)


def soft_options(cfg: DictConfig, auto_entropy: float) -> dict[str, Any]:
    entropy = auto_entropy if cfg.target_entropy == "auto" else cfg.target_entropy
    return {"target_entropy": float(entropy), **cfg.loss}


def soft_learner(
    actor: Actor,
    loss: LossModule,
    qvalue_loss: Callable[[TensorDictBase], tuple[Tensor, dict[str, Tensor]]],
    cfg: DictConfig,
    *also: Tensor,
    tau: float | None,
    target_entropy: Callable[[TensorDictBase], Tensor] | None = None,
) -> Learner:
    """The schedule of SAC and its relatives: critics, then actor and temperature, then targets."""
    loss.make_value_estimator(gamma=cfg.gamma, device=actor.group.device)

    def critic_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """The error against r + γ (min Q'(s', a') − α log π(a' | s'))."""
        with running_statistics(actor):
            value, details = qvalue_loss(batch)
        kept = {k: v for k, v in details.items() if k == "td_error" or k.startswith("loss")}
        return {"loss_qvalue": value, **kept}

    def actor_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """α log π(a | s) − min Q(s, a), while α steers the entropy towards its target."""
        with running_statistics(loss.qvalue_network):
            value, details = loss.actor_loss(batch)
        entropy = -details["log_prob"]
        target = target_entropy(batch) if target_entropy else loss.target_entropy
        return {
            "loss_actor": value,
            "loss_alpha": loss.log_alpha * (entropy - target),
            "alpha": loss.log_alpha.exp(),
            "entropy": entropy,
        }

    return Learner(
        actor,
        loss,
        Descent(critic_loss, loss.qvalue_network_params, *also, optim=cfg.optim, name="critic"),
        Descent(actor_loss, actor, loss.log_alpha, optim=cfg.optim, every=cfg.policy_delay),
        *([Every(1, SoftUpdate(loss, tau=tau).step)] if tau else []),
    )


@recipe("sac")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(sac)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

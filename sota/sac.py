"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018)."""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.objectives import SACLoss, SoftUpdate

from torchrl_ext import recipe
from torchrl_ext.data import Replay
from torchrl_ext.envs import Group
from torchrl_ext.models import Policy, QCritic, SquashedGaussianActor
from torchrl_ext.training import Descent, Every, Learner, Run, Update


def sac(group: Group, cfg: DictConfig) -> Learner:
    actor = SquashedGaussianActor(group, cfg.model)
    critics = [QCritic(group, cfg.model) for _ in range(cfg.num_critics)]
    entropy = -actor.actions.size if cfg.target_entropy == "auto" else cfg.target_entropy
    loss = SACLoss(
        actor,
        critics,
        num_qvalue_nets=len(critics),
        target_entropy=float(entropy),
        loss_function="l2",
        **cfg.loss,
    )
    loss.make_value_estimator(gamma=cfg.gamma, device=group.device)

    def critic_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """The squared error against r + γ (min Q'(s', a') - α log π(a' | s'))."""
        return {"loss_qvalue": loss.qvalue_v2_loss(batch)[0]}

    def actor_loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """α log π(a | s) - min Q(s, a), while α steers the entropy towards its target."""
        value, sampled = loss.actor_loss(batch)
        return {
            "loss_actor": value,
            "loss_alpha": loss.alpha_loss(sampled["log_prob"]),
            "alpha": loss.log_alpha.exp(),
            "entropy": -sampled["log_prob"],
        }

    return Learner(
        actor,
        loss,
        Descent(critic_loss, loss.qvalue_network_params, optim=cfg.optim, name="critic"),
        Descent(actor_loss, actor, loss.log_alpha, optim=cfg.optim, every=cfg.policy_delay),
        Every(1, SoftUpdate(loss, tau=cfg.tau).step),
    )


@recipe("sac")
def train(cfg: DictConfig, run: Run) -> None:
    learners = [sac(group, cfg) for group in run.groups]
    policy = Policy([learner.actor for learner in learners], cfg.normalize.observations)
    replay = Replay(
        run.collect(policy, cfg.rollout_steps),
        size=cfg.buffer.size,
        batch_size=cfg.batch_size,
        warmup_frames=cfg.warmup_frames,
        updates_per_frame=cfg.updates_per_frame,
    )
    run.fit(replay, Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

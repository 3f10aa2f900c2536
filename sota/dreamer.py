"""DreamerV3 (Hafner et al., 2023): learn a model of the env, and learn to act inside it."""

from omegaconf import DictConfig
from torchrl.objectives import SoftUpdate

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models.dreamer import DreamerActor
from torchrl_ext.objectives.dreamer import DreamerLoss, actor_loss, critic_loss, model_loss
from torchrl_ext.training import Descent, Every, Learner, Run, Update
from torchrl_ext.training.imagination import compare_rollouts


def dreamer(group: Group, cfg: DictConfig) -> Learner:
    actor = DreamerActor(group, cfg.model)
    dreams = cfg.imagination
    loss = DreamerLoss(
        model_loss(actor.network, **cfg.loss),
        actor_loss(
            actor,
            cfg.gamma,
            dreams.lmbda,
            dreams.gradient,
            imagination_horizon=dreams.horizon,
            entropy_bonus=dreams.entropy_bonus,
        ),
        critic_loss(actor),
        starts=dreams.starts,
    ).to(group.device)
    # One step serves all three, since each loss reaches only its own network.
    rates = {"actor": (actor.behaviour, cfg.actor_lr), "critic": (actor.critic, cfg.critic_lr)}
    return Learner(
        actor,
        loss,
        Descent(loss, actor, optim=cfg.optim, rates=rates),
        Every(1, SoftUpdate(loss.critic, tau=cfg.tau).step),
    )


@recipe("dreamer")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(dreamer)
    replay = run.replay(learners)
    run.fit(replay, Update(learners, run.compiler), lambda: compare_rollouts(replay, run.dir))


if __name__ == "__main__":
    train.main()

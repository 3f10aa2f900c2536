"""Proximal policy optimisation (Schulman et al., 2017).

Each group of agents learns by itself, so on a multi-agent env this is IPPO. With
`critic.centralized` it is MAPPO (Yu et al., 2022). With one update per rollout the ratio is one
and nothing is clipped, so it is A2C (Mnih et al., 2016).
"""

from collections.abc import Iterable

from omegaconf import DictConfig
from torch import nn

from torchrl_ext import UsageError, recipe
from torchrl_ext.data import OnPolicy
from torchrl_ext.envs import Group
from torchrl_ext.models import Policy, StochasticActor, ValueCritic
from torchrl_ext.objectives import Advantage, ClipPPOLoss
from torchrl_ext.training import Descent, Learner, Run, Scheduled, Update


def actor_and_critic(group: Group, cfg: DictConfig) -> tuple[StochasticActor, ValueCritic]:
    if cfg.model.dropout or cfg.model.noisy or cfg.model.norm == "batch":
        raise UsageError(
            "model.dropout, model.noisy and model.norm=batch need an off-policy recipe."
        )
    actor = StochasticActor(group, cfg.model, **cfg.actor)
    return actor, ValueCritic(group, cfg.model, **cfg.critic)


def ppo(group: Group, cfg: DictConfig) -> tuple[Learner, Advantage]:
    actor, critic = actor_and_critic(group, cfg)
    loss = ClipPPOLoss(actor, critic, **cfg.loss)
    learner = Learner(
        actor,
        loss,
        Descent(
            loss,
            actor,
            critic,
            optim=cfg.optim,
            rates={"critic": (critic, cfg.critic_lr)},
            chunks=cfg.chunks,
        ),
        schedules=[
            Scheduled("clip_epsilon", loss.clip_epsilon, cfg.clip_epsilon),
            Scheduled("entropy_coeff", loss.entropy_coeff, cfg.entropy_coeff),
        ],
        train_mode=False,  # The ratio must compare the very policy that acted.
    )
    return learner, Advantage(critic, cfg.gamma, cfg.gae_lambda, cfg.normalize.returns)


def fit(
    run: Run, policy: Policy, learners: Iterable[Learner], advantages: Iterable[nn.Module]
) -> None:
    cfg, update = run.cfg, Update(learners, run.compiler)
    epochs = OnPolicy(
        run.collect(policy, cfg.rollout_steps),
        advantages,
        epochs=cfg.epochs,
        batch_size=cfg.batch_size,
        normalize_advantages=cfg.normalize.advantages,
        rollouts_kept=cfg.rollouts_kept,
        sequence_length=cfg.model.sequence_length,
    )

    target_kl = cfg.target_kl
    for _ in run.rounds(epochs, update):
        for minibatch in epochs:
            metrics = update(minibatch)
            if target_kl and metrics.largest("kl") > 1.5 * target_kl:
                break  # The policy has moved too far from the one that collected this rollout.


@recipe("ppo")
def train(cfg: DictConfig, run: Run) -> None:
    learners, advantages = zip(*run.each_group(ppo), strict=True)
    policy = Policy([learner.actor for learner in learners], cfg.normalize.observations)
    fit(run, policy, learners, advantages)


if __name__ == "__main__":
    train.main()

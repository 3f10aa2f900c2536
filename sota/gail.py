"""Generative adversarial imitation learning (Ho and Ermon, 2016).

PPO is paid by a discriminator, which learns on the same minibatches to tell the policy's steps
from the dataset's. The env's rewards serve only to evaluate.
"""

from omegaconf import DictConfig
from torchrl_ext.sota.ppo import fit, ppo

from torchrl_ext import UsageError, recipe
from torchrl_ext.models import Policy
from torchrl_ext.objectives.gail import Discriminator, Imitation
from torchrl_ext.training import Descent, Learner, Run


@recipe("gail")
def train(cfg: DictConfig, run: Run) -> None:
    if run.env is None:
        raise UsageError("gail acts in an env, and the dataset names none: give env.id.")
    if cfg.gamma == 1:
        raise UsageError("gail needs a gamma below 1, to value what follows a termination.")
    ((generator, advantage),) = run.each_group(ppo)
    actor, loss, own = generator.actor, generator.loss, cfg.discriminator
    policy = Policy([actor], cfg.normalize.observations)

    discriminator = Discriminator(actor, {**cfg.model, "hidden": own.hidden}, own.noise)
    loss.add_module("discriminator", discriminator)
    learner = Learner(
        actor,
        loss,
        *generator.phases,
        Descent(
            discriminator.loss,
            discriminator,
            optim={**cfg.optim, "lr": own.lr},
            every=own.every,
            name="discriminator",
        ),
        schedules=generator.schedules,
        train_mode=False,
    )
    normalizer = policy.normalizer(actor.group.name)
    rewarded = Imitation(discriminator, run.dataset.columns, normalizer, advantage, cfg.gamma)
    fit(run, policy, [learner], [rewarded])


if __name__ == "__main__":
    train.main()

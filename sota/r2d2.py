"""Recurrent replay with distributed actors (Kapturowski et al., 2019).

A sequence starts from the memory that its actor had, and its first steps only warm that up. The
agents of a team learn independently, or with `vdn` as the sum of their values.
"""

from omegaconf import DictConfig
from torchrl_ext.sota.dqn import q_learner

from torchrl_ext import UsageError, recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import Mixer, QActor
from torchrl_ext.objectives import R2D2Loss
from torchrl_ext.training import Learner, Run, Update


def r2d2(group: Group, cfg: DictConfig) -> Learner:
    if cfg.actor.atoms > 1 or cfg.buffer.n_step > 1 or not cfg.buffer.sequences:
        raise UsageError(
            "r2d2 needs actor.atoms=1, buffer.sequences=true and buffer.n_step=1. "
            "loss.n_step sets the steps of its targets."
        )
    actor = QActor(group, cfg.model, **cfg.actor)
    mixer = Mixer(group, cfg.model, "vdn", width=0) if cfg.vdn else None
    return q_learner(actor, R2D2Loss(actor, mixer, action_space="categorical", **cfg.loss), cfg)


@recipe("r2d2")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(r2d2)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

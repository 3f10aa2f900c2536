"""QMIX (Rashid et al., 2018), and with `mixer.kind=vdn`, VDN (Sunehag et al., 2018).

Q-learning of the team's value. That rises with each agent's own, so an agent that is greedy by
itself is greedy for the team.
"""

from omegaconf import DictConfig
from torchrl_ext.sota.dqn import q_learner

from torchrl_ext import UsageError, recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import Mixer, QActor
from torchrl_ext.objectives import MixedDQNLoss
from torchrl_ext.training import Learner, Run, Update


def qmix(group: Group, cfg: DictConfig) -> Learner:
    if cfg.actor.atoms > 1:
        raise UsageError("A mixer takes values and not distributions, so it needs actor.atoms=1.")
    actor = QActor(group, cfg.model, **cfg.actor)
    mixer = Mixer(group, cfg.model, **cfg.mixer)
    loss = MixedDQNLoss(actor, mixer, action_space="categorical", **cfg.loss)
    return q_learner(actor, loss, cfg, mixer)


@recipe("qmix")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(qmix)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

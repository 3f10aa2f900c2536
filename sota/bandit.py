"""Contextual bandits: neural ε-greedy, or LinUCB (Li et al., 2010).

Both regress each arm's reward on the context, from the arms that were pulled. One explores at
random, less and less. The other tries what its estimates are unsure of.
"""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_ext import UsageError, recipe
from torchrl_ext.data.regret import Latest, WithRegret
from torchrl_ext.data.source import Collecting
from torchrl_ext.envs import Group
from torchrl_ext.models import Policy, QActor
from torchrl_ext.models.linucb import LinUCBActor
from torchrl_ext.training import Descent, Learner, Run, Scheduled, Update
from torchrl_ext.training.phases import ClosedForm


def epsilon_greedy(group: Group, cfg: DictConfig) -> Learner:
    actor = QActor(group, cfg.model)

    def regression(view: TensorDictBase) -> dict[str, Tensor]:
        estimate = actor.network(view).gather(-1, view["action"])
        return {"loss": (estimate - view["next", "reward"]).square()}

    return Learner(
        actor,
        actor,
        Descent(regression, actor, optim=cfg.optim),
        schedules=[Scheduled("epsilon", actor.epsilon, cfg.epsilon)],
    )


def linucb(group: Group, cfg: DictConfig) -> Learner:
    actor = LinUCBActor(group, cfg.model, **cfg.linucb)
    return Learner(actor, actor, ClosedForm(actor.observe))


@recipe("bandit")
def train(cfg: DictConfig, run: Run) -> None:
    if cfg.strategy == "epsilon_greedy":
        learners = run.each_group(epsilon_greedy)
        source: Collecting = run.replay(learners)
    else:
        if cfg.normalize.observations:
            raise UsageError("LinUCB's sums need a fixed scale: use normalize.observations=false.")
        learners = run.each_group(linucb)
        policy = Policy([learner.actor for learner in learners])
        source = Latest(run.collect(policy, cfg.rollout_steps))
    counted = WithRegret(source, cfg)
    run.fit(counted, Update(learners, run.compiler), counted.figures)


if __name__ == "__main__":
    train.main()

"""The Decision Transformer (Chen et al., 2021): cloning that is told the return still to come."""

from collections.abc import Callable

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor, from_numpy

from torchrl_ext import recipe
from torchrl_ext.data.offline import RETURN_TO_GO, progress_columns
from torchrl_ext.envs import Group
from torchrl_ext.models import DecisionTransformer
from torchrl_ext.training import Descent, Learner, Run, Update
from torchrl_ext.training.own_dataset import best_return


def decision_transformer(group: Group, cfg: DictConfig) -> Learner:
    actor = DecisionTransformer(group, cfg.model, **cfg.actor)

    def loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """Half the squared error of a value, and the cross-entropy of a choice."""
        return {
            "loss_action": -actor.get_dist(batch).log_prob(batch["action"]),
            "loss_reward": actor.reward_error(batch).square(),
        }

    return Learner(actor, actor, Descent(loss, actor, optim=cfg.optim))


def fit_to_returns(run: Run, build: Callable[[Group, DictConfig], Learner]) -> None:
    """Unless `eval.target_return` asks for another, the actor aims at the data's best return."""
    learners, progress = run.each_group(build), progress_columns(run.dataset.columns)
    actor = learners[0].actor
    actor.returns.update(from_numpy(progress[RETURN_TO_GO]))
    actor.rewards.update(from_numpy(run.dataset.columns["next", "reward"]))
    source, update = run.offline(learners, progress), Update(learners, run.compiler)
    rounds = run.rounds(source, update)  # first, since `start_from` brings its own run's aim
    asked = run.cfg.eval.target_return
    source.policy.ask_for(best_return(run.dataset) if asked is None else asked)
    for _ in rounds:
        for minibatch in source:
            update(minibatch)


@recipe("decision_transformer")
def train(cfg: DictConfig, run: Run) -> None:
    fit_to_returns(run, decision_transformer)


if __name__ == "__main__":
    train.main()

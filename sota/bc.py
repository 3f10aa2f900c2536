"""Behaviour cloning (Pomerleau, 1988): make the dataset's actions likely."""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import StochasticActor
from torchrl_ext.training import Descent, Learner, Run, Update


def bc(group: Group, cfg: DictConfig) -> Learner:
    actor = StochasticActor(group, cfg.model)

    def loss(batch: TensorDictBase) -> dict[str, Tensor]:
        """−log π(a | s). TorchRL's `BCLoss` would take the actor's chosen index for logits."""
        return {"loss_bc": -actor.get_dist(batch).log_prob(batch["action"])}

    return Learner(actor, actor, Descent(loss, actor, optim=cfg.optim))


@recipe("bc")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(bc)
    run.fit(run.offline(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

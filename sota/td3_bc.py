"""TD3 whose actor is also drawn to the dataset's actions (Fujimoto and Gu, 2021)."""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl_ext.sota.td3 import delayed_learner

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.envs.groups import MASK
from torchrl_ext.models import DeterministicActor
from torchrl_ext.training import Learner, Run, Update
from torchrl_ext.training.phases import masked


def td3_bc(group: Group, cfg: DictConfig) -> Learner:
    options = {**cfg.loss}
    alpha = options.pop("alpha")

    def objective(data: TensorDictBase, own: TensorDictBase) -> dict[str, Tensor]:
        """(π(s) − a)² − α Q(s, π(s)) / mean |Q|. TorchRL's `TD3BCLoss` would count padding."""
        value = own["state_action_value"]
        size = masked(value.detach().abs(), data.get(MASK, None)).mean()
        return {
            "loss_bc": (own["action"] - data["action"]).square(),
            "loss_actor": -alpha * value / size,
            "qvalue": value,
        }

    return delayed_learner(DeterministicActor(group, cfg.model), objective, cfg, options)


@recipe("td3_bc")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(td3_bc)
    run.fit(run.offline(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

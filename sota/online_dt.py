"""The Online Decision Transformer's training on a dataset (Zheng et al., 2022).

Its policy is stochastic, and a learned temperature keeps the entropy above a target.
"""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torchrl_ext.sota.decision_transformer import fit_to_returns
from torchrl_ext.sota.sac import soft_options

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import DecisionTransformer
from torchrl_ext.objectives import OnlineDTLoss
from torchrl_ext.training import Descent, Learner, Run


def online_dt(group: Group, cfg: DictConfig) -> Learner:
    actor = DecisionTransformer(group, cfg.model, stochastic=True, **cfg.actor)
    loss = OnlineDTLoss(actor, **soft_options(cfg, -actor.actions.continuous))

    def objective(batch: TensorDictBase) -> TensorDictBase:
        """−log π(a | context) − α × entropy, while α steers the entropy towards its target."""
        return loss(batch).set("loss_reward", actor.reward_error(batch).square())

    return Learner(actor, loss, Descent(objective, actor, loss.log_alpha, optim=cfg.optim))


@recipe("online_dt")
def train(cfg: DictConfig, run: Run) -> None:
    fit_to_returns(run, online_dt)


if __name__ == "__main__":
    train.main()

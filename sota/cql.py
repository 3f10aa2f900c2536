"""Conservative Q-learning (Kumar et al., 2020): SAC that undervalues actions outside the data."""

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor
from torchrl_ext.sota.sac import soft_learner, soft_options

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import QCritic, SquashedGaussianActor
from torchrl_ext.objectives import CQLLoss, with_critics
from torchrl_ext.training import Learner, Run, Update


def cql(group: Group, cfg: DictConfig) -> Learner:
    actor = SquashedGaussianActor(group, cfg.model)
    critics = [QCritic(group, cfg.model, **cfg.critic) for _ in range(2)]
    options = soft_options(cfg, -actor.actions.size)
    loss = with_critics(CQLLoss, actor, critics, loss_function="l2", **options)

    def conservative_loss(batch: TensorDictBase) -> tuple[Tensor, dict[str, Tensor]]:
        """The error against r + γ min Q'(s', a'), plus log Σ exp Q(s, ·) − Q(s, a).

        With `with_lagrange`, that gap's weight steers it towards `lagrange_thresh`.
        """
        error, details = loss.q_loss(batch)
        details["td_error"] = details["td_error"].amax(0).sqrt()
        details["loss_cql"] = loss.cql_loss(batch)[0]
        if loss.with_lagrange:
            details["loss_alpha_prime"] = loss.alpha_prime_loss(batch)[0]
        return error, details

    also = [loss.log_alpha_prime] if loss.with_lagrange else []
    return soft_learner(actor, loss, conservative_loss, cfg, *also, tau=cfg.tau)


@recipe("cql")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(cql)
    run.fit(run.offline(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

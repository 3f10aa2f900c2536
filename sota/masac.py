"""Soft actor-critic for teams: each group learns by SAC, or by its form for discrete actions."""

from omegaconf import DictConfig
from torchrl_ext.sota.discrete_sac import discrete_sac
from torchrl_ext.sota.sac import sac

from torchrl_ext import recipe
from torchrl_ext.envs import Group
from torchrl_ext.models import ActionLayout
from torchrl_ext.training import Learner, Run, Update


def masac(group: Group, cfg: DictConfig) -> Learner:
    return sac(group, cfg) if ActionLayout(group).continuous else discrete_sac(group, cfg)


@recipe("masac")
def train(cfg: DictConfig, run: Run) -> None:
    learners = run.each_group(masac)
    run.fit(run.replay(learners), Update(learners, run.compiler))


if __name__ == "__main__":
    train.main()

"""Machine teaching: an agent of learned skills and programmed controllers.

Each learned skill is an ordinary run of another recipe, in the env as its teacher presents it,
with the skills below it frozen.
"""

from graphlib import TopologicalSorter

from omegaconf import DictConfig

from torchrl_ext import Result, recipe
from torchrl_ext.skills.school import School


@recipe("skills", starts_runs=True)
def train(cfg: DictConfig) -> Result:
    school = School(cfg)  # It checks the whole agent, so that no mistake costs training time.
    order = TopologicalSorter(school.needs)
    order.prepare()
    with school.holding_folder():
        while independent := order.get_ready():
            school.train(independent)
            order.done(*independent)
        return school.examine()


if __name__ == "__main__":
    train.main()

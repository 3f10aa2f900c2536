"""A key that a recipe shares with the others, and never reads."""

import pytest
from omegaconf import OmegaConf

from torchrl_ext import UsageError
from torchrl_ext.config import compose
from torchrl_ext.experiments.space import Space
from torchrl_ext.recipes import Target


@pytest.mark.parametrize(
    ("recipe", "override", "key"),
    [
        ("bc", "gamma=0.9", "gamma"),
        ("td3_bc", "collector=actors", "collector.name"),
        ("iql", "self_play.pool=3", "self_play.pool"),
        ("bandit", "buffer.n_step=3", "buffer.n_step"),
        ("dreamer", "buffer.keep_memory=true", "buffer.keep_memory"),
    ],
)
def test_it_is_refused(recipe, override, key):
    with pytest.raises(UsageError, match=f"{recipe} makes no use of {key}"):
        compose(recipe, override)


def test_a_script_of_your_own_may_read_it():
    assert compose("bc", "gamma=0.9", script="my_cloning").gamma == 0.9


def test_a_stored_run_that_set_it_resumes(tmp_path):
    OmegaConf.save(OmegaConf.merge(compose("bc"), {"gamma": 0.9}), tmp_path / "config.yaml")
    assert compose("bc", f"resume={tmp_path}").gamma == 0.9


def test_tuning_does_not_search_it():
    searched = Space(Target.of("bandit", None), []).distributions
    assert set(searched) == {"optim.lr.start", "batch_size"}

"""Recipes with models, rewards and sizes that their defaults were not made for."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from probes import Const, Match
from recipe_cases import TINY, parts_of_run
from run_tools import slow
from torch import nn

import torchrl_ext as tx


@tx.register_env("close_bandit")
class CloseBandit(Const):
    """One step, which pays 0.9 for action 0 and 1 for action 1, times `scale`."""

    def __init__(self, scale):
        super().__init__()
        self.scale = scale

    def step(self, action):
        return self.observe(), self.scale * (0.9 + 0.1 * int(action)), True, False, {}


@pytest.mark.parametrize("scale", [1, 1000])
def test_return_scaling_keeps_close_rewards_apart(train, scale):
    task = ("env.id=close_bandit", f"env.kwargs.scale={scale}", "frames=1000")
    last = train("ppo", *TINY["ppo"], *task).metrics.iloc[-1]
    assert last.step_reward > 0.99 * scale


@tx.register_env("two_of_many")
class TwoOfMany(Match):
    def __init__(self):
        super().__init__()
        self.action_space = spaces.Discrete(50)

    def action_masks(self):
        return np.arange(50) < 2


def test_discrete_sac_aims_at_an_entropy_that_the_mask_allows(train):
    result = train("discrete_sac", *TINY["discrete_sac"], "env.id=two_of_many", "frames=1500")
    assert result.metrics.entropy.iloc[-5:].mean() == pytest.approx(0.5 * np.log(2), abs=0.1)
    assert result.eval_return == 10


@tx.register_model("unusual")
class Unusual(nn.Module):
    def __init__(self, in_shape, kind):
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(n, 16) for n in (in_shape[0], 16, 16))
        if kind == "frozen":
            self.first.requires_grad_(False)
        elif kind == "tied":
            self.third.weight = self.second.weight
        elif kind == "batch_norm":
            self.second = nn.BatchNorm1d(16)
        elif kind == "recurrent":
            self.second = nn.GRUCell(16, 16)
        elif kind == "transposed":
            self.second.weight = nn.Parameter(self.second.weight.detach().T.contiguous().T)

    def forward(self, features):
        return self.third(self.second(self.first(features).relu())).relu()


def unusual(kind):
    return ("env.id=probes:Match", "gamma=0.5", "model.id=unusual", f"model.kwargs.kind={kind}")


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("td3", unusual("batch_norm")),
        slow("sac", unusual("recurrent")),
        slow("sac", ("env.id=probes:Match", "gamma=0.5", "model.noisy=true")),
    ],
)
def test_an_ensemble_of_critics_learns_with_such_layers(train, recipe, settings):
    assert train(recipe, *TINY[recipe], *settings, "frames=400").eval_return > 8


@pytest.mark.parametrize("recipe", ["ddpg", "sac"])
def test_frozen_weights_stay_as_they_are(train, recipe):
    def first_layers(*settings):
        with parts_of_run() as parts:
            train(recipe, *TINY[recipe], *unusual("frozen"), "frames=60", *settings)
        weights = parts.learner.loss.state_dict().items()
        return [value for name, value in weights if name.endswith("first.weight")]

    before = first_layers("optim.lr=0")
    assert len(before) >= 3
    torch.testing.assert_close(first_layers(), before)


def test_tied_weights_are_refused_where_an_ensemble_would_untie_them(train):
    with pytest.raises(tx.UsageError, match="one weight in two places"):
        train("sac", *TINY["sac"], *unusual("tied"))


def test_the_layout_of_a_weight_does_not_change_its_update(train):
    def weights(kind):
        with parts_of_run() as parts:
            train("ppo", *TINY["ppo"], *unusual(kind), "frames=64", "compile=false")
        return parts.update.parameters

    torch.testing.assert_close(weights("transposed"), weights("plain"), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("recipe", "settings", "updates"),
    [
        ("a2c", ("model=gru", "frames=80"), 2),
        ("ppo", ("env.num_envs=1", "frames=128"), 10),
        ("mappo", ("model=gru", "env.num_envs=2", "env.max_steps=5", "frames=50"), 6),
    ],
)
def test_minibatches_and_sequences_shrink_to_fit_the_rollout(train, recipe, settings, updates):
    assert train(recipe, *settings, "eval.max_steps=5").summary["updates"] == updates

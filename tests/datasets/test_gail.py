"""GAIL follows the expert, whether it stays or leaves, and never the env's reward."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from run_tools import assert_same_run, signalled_at
from tensordict import TensorDict

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.datasets import load_dataset
from torchrl_ext.models import Policy, StochasticActor
from torchrl_ext.objectives.gail import Discriminator, Imitation
from torchrl_ext.training.recording import record

DOOR = ("env.id=gail-door", "env.max_steps=8")
SMALL = (*DOOR, "rollout_steps=40", "batch_size=80", "epochs=4", "model.hidden=[16]")
TINY = (*SMALL, "optim.lr=1e-2", "discriminator.lr=1e-2", "discriminator.every=1")


@tx.register_env("gail-door")
class Door(gymnasium.Env):
    """Action 1 ends the episode. Every step pays `wage`."""

    observation_space = spaces.Dict(t=spaces.Discrete(9), blank=spaces.Box(0, 1, (1,)))
    action_space = spaces.Discrete(2)

    def __init__(self, wage=1.0):
        self.wage, self.t = wage, 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"t": 0, "blank": np.zeros(1, np.float32)}, {}

    def step(self, action):
        self.t += 1
        return {"t": self.t, "blank": np.zeros(1, np.float32)}, self.wage, action == 1, False, {}


def leaving_at(step):
    return record(lambda seen: int(seen["t"] + 1 == step), *DOOR, out="expert", episodes=10)


@pytest.mark.parametrize(("step", "length"), [(4, 4), (None, 8)])
def test_it_stays_as_long_as_the_expert(train, step, length):
    result = train("gail", *TINY, f"dataset.id={leaving_at(step)}", "frames=1600")
    assert result.summary["eval_length"] == length


def test_the_envs_reward_changes_nothing_and_a_run_resumes_exactly(train):
    run = ("gail", *TINY, f"dataset.id={leaving_at(4)}", "frames=320", "compile=false")
    with signalled_at(160):
        train(*run, "+env.kwargs.wage=-5", "out=fined")
    fined, paid = tx.train("gail", "resume=fined"), train(*run)
    assert_same_run(fined.dir, paid.dir)
    assert fined.eval_return == -5 * paid.eval_return


def test_a_termination_earns_the_absorbing_states_log_odds_for_ever():
    data, model = load_dataset(leaving_at(4)), compose("gail").model
    actor = StochasticActor(data.group, model)
    discriminator = Discriminator(actor, model, noise=0.5)
    normalizer = Policy([actor]).normalizer("agent")
    imitation = Imitation(discriminator, data.columns, normalizer, torch.nn.Identity(), gamma=0.9)
    view = TensorDict(data.columns, len(data))[None, :4]
    view["action"] = view["action"].unsqueeze(-1)
    view["next", "terminated"] = torch.tensor([[[True], [True], [False], [True]]])
    bonus = imitation(view)["next", "reward"] - discriminator(view)
    # The expert ends at 10 of its 40 steps. The policy's rate moves a fifth of the way to 3/4.
    forever = 9 * math.log((0.25 + 1 / 40) / (0.35 + 1 / 40))
    assert bonus.flatten().tolist() == pytest.approx([forever, forever, 0, forever], abs=1e-5)

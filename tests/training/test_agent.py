import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from env_probes import Drift
from env_tools import transforms

import torchrl_ext as tx

PPO = ("env.num_envs=1", "rollout_steps=32", "batch_size=32", "epochs=4", "frames=64")
SAC = ("frames=40", "warmup_frames=30", "batch_size=8", "normalize.observations=true")
CHAIN = transforms(
    "ObservationNorm,loc:1000,scale:50,standard_normal:true,in_keys:[observation]",
    "CatFrames,N:3,dim:-1,in_keys:[observation]",
    "RewardScaling,loc:0,scale:0.1",
    "StepCounter",
)
REPLAY = """
import pickle, sys
import torchrl_ext as tx
agent, actions = tx.load(sys.argv[1]), []
for observation, _, is_last in pickle.load(sys.stdin.buffer):
    actions.append(agent.act(observation))
    if is_last:
        agent.reset()
pickle.dump(actions, sys.stdout.buffer)
"""


@pytest.fixture
def evaluated(train, monkeypatch):
    """A run, and each `(observation, action, is_last)` of its final evaluation."""

    def run(recipe, *overrides):
        monkeypatch.setattr(Drift, "log", [])
        sizes = PPO if recipe == "ppo" else SAC
        result = train(recipe, "env.id=env_probes:Drift", "eval.episodes=3", *sizes, *overrides)
        steps = Drift.log[int(result.metrics["frames"].iloc[-1]) :]
        assert sum(is_last for *_, is_last in steps) == 3
        assert result.eval_return == pytest.approx(sum(a[0] for _, a, _ in steps) / 3, abs=1e-6)
        return result, steps

    return run


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        ("ppo", ()),
        ("ppo", ("model=lstm",)),
        ("ppo", ("model=gru", transforms("ActionDiscretizer,num_intervals:9"))),
        ("sac", (CHAIN,)),
    ],
)
def test_a_loaded_agent_repeats_the_evaluation(evaluated, recipe, overrides):
    result, steps = evaluated(recipe, *overrides)
    state = torch.get_rng_state()
    agent = tx.load(result.dir)
    for observation, action, is_last in steps:
        np.testing.assert_allclose(agent.act(observation), action, atol=1e-6, strict=True)
        if is_last:
            agent.reset()
    assert torch.equal(state, torch.get_rng_state())


def test_a_new_process_repeats_the_evaluation(evaluated):
    result, steps = evaluated("ppo", "model=gru", CHAIN)
    command = [sys.executable, "-c", REPLAY, str(result.dir)]
    done = subprocess.run(command, input=pickle.dumps(steps), stdout=subprocess.PIPE, check=True)
    expected = [action for _, action, _ in steps]
    assert np.std(expected) > 1e-4
    np.testing.assert_allclose(pickle.loads(done.stdout), expected, atol=1e-6)


def test_mistakes_are_named(evaluated, tmp_path):
    result, steps = evaluated("ppo")
    agent = tx.load(result.dir, "best")
    with pytest.raises(tx.UsageError, match=r"shape \(3,\)"):
        agent.act(np.zeros(3))
    with pytest.raises(tx.UsageError, match="cannot be read"):
        agent.act((steps[0][0], {}))
    with pytest.raises(tx.NonFiniteError):
        agent.act(np.array([0, np.nan]))
    with pytest.raises(tx.UsageError, match="trained without action masks"):
        agent.act(steps[0][0], action_mask=[1, 0])
    with pytest.raises(tx.UsageError, match="Did you mean 'best'"):
        tx.load(result.dir, "bset")
    with pytest.raises(tx.UsageError, match="no last checkpoint"):
        tx.load(tmp_path / "nothing")

"""`torchrl-ext record`, checked by replaying what it wrote."""

from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from run_tools import PPO, command, contents

import torchrl_ext as tx
from torchrl_ext.datasets import load_dataset
from torchrl_ext.training.recording import record

STACK = "env.transforms=[{_target_:torchrl.envs.CatFrames,N:2,dim:-1,in_keys:[observation]}]"


def lean(observation):
    return int(observation[2] + observation[3] > 0)


@pytest.mark.parametrize("transforms", [(), (STACK,)])
def test_a_run_is_recorded_as_its_agent_plays_in_the_bare_env(transforms, capsys):
    run = tx.train(*PPO, "frames=32", *transforms, "out=runs/pole").dir
    assert command("record", str(run), "--episodes", "3") == 0
    assert "in 3 episodes" in capsys.readouterr().out
    dataset = minari.MinariDataset("datasets/pole/data")
    env, agent = dataset.recover_environment().unwrapped, tx.load(run)
    for episode in dataset.iterate_episodes():
        env.reset()
        agent.reset()
        for t, action in enumerate(episode.actions):
            assert agent.act(episode.observations[t]) == action
            env.state = episode.observations[t]
            observation, _, terminated, *_ = env.step(action)
            assert observation == pytest.approx(episode.observations[t + 1], abs=1e-5)
            assert terminated == episode.terminations[t]

    before = contents("datasets")
    assert command("record", str(run)) == 1
    assert "never written over" in capsys.readouterr().err
    assert contents("datasets") == before
    last = record(run / "checkpoints" / "32.pt", out="again", episodes=3)
    assert load_dataset(last).fingerprint == load_dataset("datasets/pole").fingerprint


def test_a_seed_fixes_random_play_and_time_limits_truncate():
    def recorded(name, seed):
        overrides = ("env.id=Pendulum-v1", "env.max_steps=5", f"seed={seed}")
        assert command("record", "random", *overrides, "--episodes", "20", "--out", name) == 0
        return load_dataset(name)

    first, same, other = recorded("a", 1), recorded("b", 1), recorded("c", 2)
    assert first.fingerprint == same.fingerprint != other.fingerprint
    assert first.bounds.tolist() == list(range(0, 101, 5))
    assert not first.columns["next", "terminated"].any()
    assert first.columns["action",].min() < -1.5 < 1.5 < first.columns["action",].max()
    assert first.env == {"suite": "gym", "id": "Pendulum-v1", "kwargs": {}, "max_steps": 5}


def test_policies_and_levels_of_noise_share_the_episodes():
    task = ("env.id=CartPole-v1", "env.max_steps=60")
    folder = record([lean, "random"], *task, out="mixed", episodes=30, noise=[0, 0.5], expert=lean)
    data = load_dataset(folder)
    agrees = data.columns["action",] == [lean(each) for each in data.columns["observation",]]
    shares = [part.mean() for part in np.split(agrees, data.bounds[[10, 20]])]
    assert shares == pytest.approx([1, 0.75, 0.5], abs=0.07)
    assert data.reference_returns == pytest.approx((22, 60), abs=6)


def test_noise_on_a_value_is_a_share_of_half_its_range():
    folder = record(lambda _: [0.5], "env.id=Pendulum-v1", out="noisy", episodes=3, noise=0.1)
    actions = load_dataset(folder).columns["action",]
    assert (actions.mean(), actions.std()) == pytest.approx((0.5, 0.2), abs=0.03)


def test_masks_are_obeyed_and_kept():
    (taxi,) = (name for name in gymnasium.registry if name.startswith("Taxi"))
    data = load_dataset(record("random", f"env.id={taxi}", out="taxi", episodes=1))
    assert data.columns["action_mask",][np.arange(len(data)), data.columns["action",]].all()
    assert not data.columns["action_mask",].all()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["random"], "env.id=Pendulum-v1"),
        (["nowhere"], "not a run's folder"),
        (["seed=1"], "Name what to record"),
        (["random", "env.id=CartPole-v1", "--noise", "2"], "between 0 and 1"),
        (["random", "env.id=CartPole-v1", "--episodes", "0"], "at least 1"),
        (["random", "env.id=classic/rps-v2", "env=pettingzoo"], "one agent's episodes"),
    ],
)
def test_a_mistake_writes_nothing(words, message, capsys):
    assert command("record", *words) == 1
    assert message in capsys.readouterr().err
    assert not Path("datasets").exists()

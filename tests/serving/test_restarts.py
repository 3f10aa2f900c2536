"""Against a server that shares no code with the project, and that really dies."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from env_tools import transforms

import torchrl_ext as tx
from torchrl_ext.data import Collection
from torchrl_ext.envs import make_env
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.restarts import LostEpisodesError

SERVER = [sys.executable, "-S", str(Path(__file__).with_name("counter_server.py"))]
ANY_PORT = "http://127.0.0.1:0"
SMALL = ("env=remote", "compile=false", "model.hidden=[8]", "env.num_envs=4", "batch_size=8")
PPO = ("ppo", *SMALL, "rollout_steps=8", "epochs=1", "frames=128")
DQN = ("dqn", *SMALL, "warmup_frames=100", "frames=128", "buffer.n_step=3")


def started(*arguments, addresses=ANY_PORT):
    return f"env.id={addresses}", f"env.kwargs.command={json.dumps([*SERVER, *arguments])}"


def remote(command, address=ANY_PORT, **kwargs):
    config = {"suite": "remote", "id": address, "kwargs": {"command": command, **kwargs}}
    return contextlib.closing(make_env(config, num_envs=2))


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def rounds(monkeypatch):
    """Each round that a run learns from."""
    seen, collect = [], Collection.collect

    def recording(self):
        views = collect(self)
        seen.append(to_arrays(views["agent"].clone()))
        return views

    monkeypatch.setattr(Collection, "collect", recording)
    return seen


@pytest.mark.parametrize(
    "case",
    [
        PPO,
        DQN,
        (*PPO, "model=gru", transforms("CatFrames,N:2,dim:-1,in_keys:[observation]")),
    ],
    ids=["on-policy", "off-policy", "memory"],
)
def test_a_killed_server_puts_no_false_transition_into_the_data(train, rounds, case):
    result = train(*case, *started("15"), "eval.episodes=9")
    data = {key: np.concatenate([each[key] for each in rounds], 1) for key in rounds[0]}
    before, after = data["observation",][..., -4:], data["next", "observation"][..., -4:]
    assert before.shape == (4, 32, 4)
    assert len(pids := np.unique(before[..., 0])) == 3
    np.testing.assert_array_equal(after[..., :3], before[..., :3] + [0, 0, 1])
    np.testing.assert_array_equal(after[..., 3:], data["action",])
    np.testing.assert_array_equal(data["next", "reward"], 1)
    np.testing.assert_array_equal(data["next", "terminated"], after[..., 2:3] == 6)
    np.testing.assert_array_equal(data["is_init",], before[..., 2:3] == 0)
    for each in rounds:  # No advantage may run across the break.
        np.testing.assert_array_equal(each["next", "done"][:, :-1], each["is_init",][:, 1:])
    if ("memory",) in data:
        starts, stacks = data["is_init",][..., 0], data["observation",]
        assert not data["memory",][starts].any()
        np.testing.assert_array_equal(stacks[starts][:, :4], before[starts])
    # The evaluation loses episodes too, and counts only whole ones.
    assert (result.eval_return, result.metrics["eval_length"].iloc[-1]) == (6, 6)
    assert not any(map(is_running, pids))


def test_the_copies_on_another_server_lose_nothing(train, rounds, tmp_path):
    script = f"mkdir {tmp_path}/first && n=10; exec {' '.join(SERVER)} $n"
    command = f"env.kwargs.command=[sh,-c,'{script}']"
    train(*PPO, "model=gru", f"env.id={ANY_PORT}+{ANY_PORT}", command)
    data = {key: np.concatenate([each[key] for each in rounds], 1) for key in rounds[0]}
    steps = sorted(data["observation",][:, :12, 2].tolist())
    assert steps == [[0, 1, 2, 3, 4, 5, 0, 1, 2, 0, 1, 2]] * 2 + [[0, 1, 2, 3, 4, 5] * 2] * 2
    np.testing.assert_array_equal(data["next", "observation"][..., 3:], data["action",])
    goes_on = ~data["is_init",][:, 1:, 0]
    carried, recalled = data["next", "memory"][:, :-1], data["memory",][:, 1:]
    np.testing.assert_array_equal(carried[goes_on], recalled[goes_on])


def test_a_death_between_a_step_and_a_reset_loses_the_other_copies():
    with remote(SERVER) as env:
        simulator, actions = env.simulator, {("action",): np.array([1, 2])}
        first = simulator.reset(np.arange(2))["observation",][0, 0]
        simulator.step(actions)
        psutil.Process(int(first)).kill()
        simulator.set_scenario(np.array([1]), [{"start": 3}])
        ((second, _, start, _),) = simulator.reset(np.array([1]))["observation",]
        assert (second != first, start) == (True, 3)
        with pytest.raises(LostEpisodesError) as lost:
            simulator.step(actions)
        assert lost.value.copies.tolist() == [0]
        simulator.reset(lost.value.copies)
        assert simulator.step(actions)["observation",][:, 2:].tolist() == [[1, 1], [4, 2]]


def test_a_server_that_hangs_is_replaced():
    with remote([*SERVER, "-1"], timeout=1) as env:
        first = env.reset()["observation"][0, 0]
        with pytest.raises(LostEpisodesError):
            env.rand_step()
        assert not is_running(first)
        assert is_running(env.reset()["observation"][0, 0])


def test_a_server_that_never_finishes_an_episode_ends_the_run(train, monkeypatch):
    monkeypatch.setattr("torchrl_ext.envs.remote_share._MOST_LOSSES_IN_A_ROW", 1)
    with pytest.raises(tx.UsageError, match="failed 2 times without finishing an episode"):
        train(*PPO, *started("2"))


def test_no_process_of_the_command_outlives_a_killed_trainer():
    guardian = Path(tx.__file__).parent / "envs/guardian.py"
    command = [sys.executable, guardian, "sh", "-c", f"sleep 600 & {' '.join(SERVER)}"]
    # As `Launched` starts it, but from a process that takes no seconds to import.
    code = (
        "import subprocess as s, sys, time\n"
        "kept = s.Popen(sys.argv[1:], stdin=s.PIPE, start_new_session=True); time.sleep(600)"
    )
    environment = os.environ | {"TORCHRL_EXT_PORT": "0"}
    with subprocess.Popen(
        [sys.executable, "-c", code, *command], stderr=subprocess.PIPE, env=environment
    ) as trainer:
        assert int(trainer.stderr.readline())
        family = [child.pid for child in psutil.Process(trainer.pid).children(recursive=True)]
        trainer.kill()
    assert len(family) >= 3
    deadline = time.monotonic() + 60
    while any(map(is_running, family)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_what_a_script_started_has_time_to_stop():
    slow = f"trap 'sleep 0.2; touch stopped; exit' TERM; {' '.join(SERVER)} & wait"
    with remote(["sh", "-c", f"({slow}) & wait"]):
        pass
    assert Path("stopped").exists()


def test_commands_that_cannot_serve_are_named(monkeypatch):
    monkeypatch.setenv("TORCHRL_EXT_TOKEN", "sesame")
    for command, message in [
        ("no-such-simulator --fast", "no program"),
        ("sh -c 'exit 3'", "ended with status 3 before it served"),
        ("sh -c 'exit", "cannot be read"),
        ("env KEY=sesame sh", "would be saved with its token"),
    ]:
        with pytest.raises(tx.UsageError, match=message):
            remote(command)
    with remote(SERVER) as env:
        (port,) = (
            c.laddr.port
            for c in psutil.Process(int(env.reset()["observation"][0, 0])).net_connections()
            if c.status == "LISTEN"
        )
        with pytest.raises(tx.UsageError, match="already in use"):
            remote(SERVER, f"http://127.0.0.1:{port}")


@pytest.mark.slow
def test_actors_start_servers_of_their_own(train):
    result = train(*PPO, *started("15"), "collector=actors", "collector.sync=true")
    assert result.eval_return == 6

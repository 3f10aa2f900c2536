import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest
from env_probes import Masked
from env_tools import play
from probes import Const

import torchrl_ext as tx
from torchrl_ext.envs import make_env
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.training import checkpoints

SIZES = ("env.num_envs=1", "rollout_steps=16", "batch_size=16", "epochs=1", "env.workers=1")
SCRIPT = """
import sys
import torchrl_ext as tx
from probes import Const

@tx.register_env("announcing")
class Announcing(Const):
    def step(self, action):
        open("stepped", "w").close()
        return super().step(action)

tx.train("ppo", "env.id=announcing", "frames=1e9", "out=run", "compile=false", *sys.argv[1:])
"""


def workers_of(parent=None):
    children = psutil.Process(parent).children()
    return [c for c in children if c.status() != "zombie" and "serve(" in c.cmdline()[-1]]


def test_workers_give_what_one_process_gives_and_restore_their_state(tmp_path):
    class Uneven(Masked):
        def step(self, action):
            observation, reward, _, _, info = super().step(action)
            return observation, reward, self.np_random.random() < 0.3, False, info

    gym.register("Uneven-v0", Uneven, max_episode_steps=4)
    expected = play(make_env("Uneven-v0", 7, num_envs=3), 20)
    with contextlib.closing(make_env("Uneven-v0", 7, num_envs=3, workers=2)) as env:
        stepper = stepper_for(env)
        stepper.reset()
        np.testing.assert_equal(play(env, 20, stepper), expected)
        assert env.simulator.time_limit == 4
        checkpoints.write(tmp_path / "env.pt", {"env": stepper.state_dict()})
        expected = play(env, 9, stepper)
        stepper.load_state_dict(checkpoints.read(tmp_path / "env.pt")["env"])
        assert len(workers_of()) == 2
        for worker in workers_of():
            worker.send_signal(signal.SIGINT)
            worker.send_signal(signal.SIGTERM)
        np.testing.assert_equal(play(env, 9, stepper), expected)
    assert not workers_of()


@pytest.mark.parametrize(
    ("fate", "kind", "message"),
    [
        ("raises", ZeroDivisionError, "(?s)In worker 0.*in step"),
        ("is killed", tx.UsageError, r"Worker 0 of the env died \(Killed"),
        pytest.param("exits", tx.UsageError, "exit status 3", marks=pytest.mark.slow),
        pytest.param("leaves a child", tx.UsageError, "died", marks=pytest.mark.slow),
        pytest.param("raises oddly", RuntimeError, "OddError: ab", marks=pytest.mark.slow),
        pytest.param("misshapes", tx.UsageError, "has shape", marks=pytest.mark.slow),
    ],
)
def test_a_failing_worker_ends_the_run_with_its_error(train, fate, kind, message):
    class OddError(Exception):
        def __init__(self, first, second):
            super().__init__(first + second)

    @tx.register_env("fragile")
    class Fragile(Const):
        def step(self, action):
            if fate == "leaves a child" and os.fork() == 0:
                time.sleep(5)
            if fate in ("is killed", "leaves a child"):
                os.kill(os.getpid(), signal.SIGKILL)
            if fate == "exits":
                sys.exit(3)
            if fate == "raises oddly":
                raise OddError("a", "b")
            return np.ones(2), 1 if fate == "misshapes" else 1 / 0, False, False, {}

    with pytest.raises(kind, match=message):
        train("ppo", "env.id=fragile", *SIZES)
    assert not workers_of()


def test_a_factory_that_cannot_travel_is_refused():
    lock = threading.Lock()
    tx.register_env("locked")(lambda: lock and Const())
    with pytest.raises(tx.UsageError, match="cannot pickle"):
        make_env("locked", workers=1)


@pytest.mark.slow
def test_training_is_the_same_with_workers(train):
    results = [
        train("ppo", *SIZES, "env.num_envs=3", "frames=96", f"env.workers={n}") for n in (0, 2)
    ]
    weights = [tx.load(result.dir).policy.state_dict() for result in results]
    np.testing.assert_equal(*({k: v.numpy() for k, v in w.items()} for w in weights))
    assert results[0].eval_return == results[1].eval_return


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "collector"), [("SIGINT", "fast"), ("SIGKILL", "fast"), ("SIGTERM", "process")]
)
def test_a_signal_to_the_process_group_saves_and_leaves_no_worker(tmp_path, name, collector):
    script, overrides = SCRIPT, SIZES
    if collector == "process":
        script = SCRIPT.replace("\ntx.train", "\nif __name__ == '__main__':\n    tx.train")
        overrides = (*SIZES, "env.workers=0", "collector=process", "collector.workers=1")
    (tmp_path / "script.py").write_text(script)
    with subprocess.Popen([sys.executable, "script.py", *overrides], start_new_session=True) as run:
        try:
            while not (tmp_path / "stepped").exists():
                assert run.poll() is None
                time.sleep(0.1)
            children = psutil.Process(run.pid).children()
            os.killpg(run.pid, signal.Signals[name])
            run.wait(60)
        finally:
            run.kill()
    _, alive = psutil.wait_procs(children, 10)
    assert children
    assert all(child.status() == "zombie" for child in alive)
    if name != "SIGKILL":
        assert tx.load("run").act([1.0]) in (0, 1)

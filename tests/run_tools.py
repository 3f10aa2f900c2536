"""Small runs, and ways to stop, start and compare them."""

import contextlib
import csv
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from torchrl_ext import cli
from torchrl_ext.errors import Interrupted
from torchrl_ext.graph.compiler import _has_cpp_compiler
from torchrl_ext.training import checkpoints
from torchrl_ext.training.reporter import Reporter

ROOT = Path(__file__).parents[1]
QUIET = ("device=cpu", "progress=false", "eval.episodes=2", "eval.max_steps=20")
_ON_POLICY = ("frames=256", "env.num_envs=2", "rollout_steps=16", "batch_size=16", "epochs=2")
_OFF_POLICY = ("frames=256", "warmup_frames=40", "batch_size=8", "buffer.size=50")
_PIXELS = ("env.id=probes:Corner", "env.num_envs=2")
_FEW_UPDATES = ("updates_per_frame=0.125", "target_every=32", "actor.atoms=3")
# Each round of the on-policy runs is 32 frames. SAC's replay wraps five times.
PPO = ("ppo", *QUIET, *_ON_POLICY, "model.hidden=[8]")
SAC = ("sac", *QUIET, *_OFF_POLICY, "model.hidden=[8]", "env.max_steps=30")
SMALL_RUNS = {
    "ppo": PPO,
    "gru": (*PPO, "model=gru", "model.memory_size=8", "model.sequence_length=8"),
    "sac": SAC,
    "rainbow": ("rainbow", *SAC[1:], *_PIXELS, "buffer.beta=0.5", *_FEW_UPDATES),
    "mappo": ("mappo", *PPO[1:], "env.max_steps=12"),
}
TRAIN = (sys.executable, "-m", "torchrl_ext", "train")
compiles = pytest.mark.skipif(not _has_cpp_compiler(), reason="needs a C++ compiler")


@contextlib.contextmanager
def signalled_at(frames, number=signal.SIGINT):
    """The run inside gets a real signal during the round that ends at `frames`."""
    advance = Reporter.advance

    def signalling(self, now):
        if now == frames:
            signal.raise_signal(number)
        advance(self, now)

    with mock.patch.object(Reporter, "advance", signalling), pytest.raises(Interrupted) as stop:
        yield stop


def command(*arguments):
    """The exit status of `torchrl-ext`, run in this process."""
    try:
        cli.main(arguments)
    except SystemExit as end:
        return end.code
    return 0


def run(*arguments, timeout=300, **options):
    return subprocess.run(arguments, capture_output=True, text=True, timeout=timeout, **options)


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, "the process ended early"
        assert time.monotonic() < deadline, "the process made no progress"
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving_redis():
    """The URL of a Redis of this test's own."""
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    port = free_port()

    def answers():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    arguments = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(answers, server)
            yield f"redis://127.0.0.1:{port}"
        finally:
            server.kill()


def rows(folder):
    with Path(folder, "metrics.csv").open() as file:
        return list(csv.DictReader(file))


def logged_frames(folder):
    return [int(row["frames"]) for row in rows(folder)]


def untimed_rows(folder):
    timed = ("seconds", "frames_per_second")
    return [{k: v for k, v in row.items() if v and k not in timed} for row in rows(folder)]


def saved_frames(folder):
    return [int(path.stem) for path in checkpoints.Checkpoints(Path(folder)).paths()]


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def leaves(value, path=()):
    if isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, item in items for k, v in leaves(item, (*path, key)).items()}
    if isinstance(value, torch.Tensor | np.ndarray):
        return {path: np.asarray(value).tobytes()}
    return {path: value.bit_generator.state if isinstance(value, np.random.Generator) else value}


def final_state(folder):
    """The bytes of the networks, targets, optimisers, normalisers and random state."""
    state = checkpoints.Checkpoints(Path(folder)).latest()
    return leaves([state["agent"]["weights"], state["update"], state["random"]])


def assert_same_run(folder, other):
    first, second = final_state(folder), final_state(other)
    assert first.keys() == second.keys()
    assert [key for key in first if first[key] != second[key]] == []


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def slow_except(names, *quick):
    return [name if name in quick else slow(name) for name in names]

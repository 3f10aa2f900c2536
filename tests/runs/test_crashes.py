"""Signals from outside, and each source of a NaN. `test_faults.py` has kills and full disks."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from run_tools import (
    PPO,
    SAC,
    TRAIN,
    assert_same_run,
    logged_frames,
    saved_frames,
    wait_for,
)

import torchrl_ext as tx
from torchrl_ext import stopping

EVERY = ("log_every=32", "eval.every=0", "checkpoint.every=64")


@contextlib.contextmanager
def training(*settings, **options):
    """A long run in a process group of its own, as a shell starts it, once it has logged."""
    arguments = (*TRAIN, *PPO, "frames=1e9", "compile=trace", *EVERY, "out=run", *settings)
    with subprocess.Popen(
        arguments, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    ) as process:
        try:
            wait_for(lambda: saved_frames("run"), process)
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def assert_goes_on():
    stopped = saved_frames("run")[0]
    result = tx.train("ppo", "resume=run", f"frames={stopped + 64}")
    assert logged_frames("run") == list(range(32, result.frames + 1, 32))


@pytest.mark.parametrize(
    ("number", "collector"),
    [
        (signal.SIGTERM, "fast"),
        pytest.param(signal.SIGINT, "process", marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, "process", marks=pytest.mark.slow),
    ],
)
def test_a_signal_to_the_group_saves_and_exits_with_its_status(number, collector):
    with training(f"collector={collector}", "checkpoint.every=320") as process:
        workers = psutil.Process(process.pid).children(recursive=True)
        os.kill(process.pid, number)  # `timeout` signals the process, and then its group.
        os.killpg(process.pid, number)
        errors = process.communicate(timeout=60)[1]
        _, alive = psutil.wait_procs(workers, timeout=10)
        assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    assert process.returncode == 128 + number, errors
    assert f"Stopped at frame {saved_frames('run')[0]:,}. Go on with resume=" in errors
    assert "Traceback" not in errors
    assert logged_frames("run")[-1] == saved_frames("run")[0]
    assert_goes_on()


def test_ctrl_c_saves_although_it_also_ended_the_reader_of_the_output():
    with training("progress=true", "eval.every=32") as process:
        process.stderr.close()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 130
    assert logged_frames("run")[-1] == saved_frames("run")[0]
    assert Path("run/curve.png").exists()


def test_only_a_later_ctrl_c_gives_up_the_checkpoint(monkeypatch):
    with stopping.StopRequest() as stop:
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        monkeypatch.setattr(stopping, "_ECHO_SECONDS", -1)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
    assert stop.signal_name == "SIGINT"


@pytest.mark.parametrize(
    ("settings", "what", "value", "cause"),
    [
        (PPO, "observation", "nan", "Copy 0 of the env gave nan in its observation"),
        (PPO, "reward", "inf", "Copy 0 of the env gave inf in its reward"),
        ((*PPO, "normalize.returns=false"), "reward", 1e30, "NaN or infinity in"),
        ((*SAC, "batch_size=64"), "reward", 1e30, "NaN or infinity in loss"),
    ],
)
def test_a_nan_stops_the_run_and_spares_its_checkpoints(monkeypatch, settings, what, value, cause):
    after = 140 // (2 if settings[0] == "ppo" else 1)
    spoiled = f"env.kwargs={{what: {what}, value: {value}, after: {after}, continuous: true}}"
    settings = (*settings, *EVERY, "env.id=run_probes:Spoiled", spoiled)
    with pytest.raises(tx.NonFiniteError, match=cause):
        tx.train(*settings, "out=run")
    assert saved_frames("run") == [128, 64]
    assert not Path("run/result.json").exists()
    monkeypatch.setenv("MENDED", "1")
    assert_same_run(tx.train(settings[0], "resume=run").dir, tx.train(*settings).dir)


@pytest.mark.parametrize("what", ["observation", "reward"])
def test_a_nan_that_only_evaluation_meets_is_named(train, what):
    spoiled = (f"env.kwargs={{what: {what}, after: 16}}", "env.id=run_probes:Spoiled")
    with pytest.raises(tx.NonFiniteError, match=f"{what} during evaluation"):
        train(*PPO, *spoiled, "frames=32", "eval.episodes=6")

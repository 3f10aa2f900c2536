"""What `env.timeout` ends, and what it leaves alone. `test_faults.py` has it in each family."""

import contextlib
import io
import pdb
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from run_tools import PPO, command, saved_frames, wait_for

import torchrl_ext as tx
from torchrl_ext.envs.watchdog import env_call, watching

LIMIT = 0.1


def test_a_call_that_hangs_is_ended_and_located_although_it_retries_on_any_error():
    def waits_for_ever():
        while True:
            with contextlib.suppress(Exception):
                time.sleep(60)

    message = r"within env.timeout=0.1 s. It was in waits_for_ever, at .*test_watchdog.py:\d+"
    with watching(LIMIT), pytest.raises(tx.UsageError, match=message), env_call:
        waits_for_ever()


def test_the_limit_is_on_each_call_and_on_nothing_between_them():
    with watching(0.5):
        for _ in range(80):
            with env_call:
                time.sleep(0.01)
        time.sleep(0.7)
        with pytest.raises(tx.UsageError, match="did not answer"), env_call:
            time.sleep(60)


def test_another_threads_call_neither_ends_this_one_nor_hides_its_hang():
    def slow():
        with env_call:
            time.sleep(15 * LIMIT)

    with watching(LIMIT), ThreadPoolExecutor() as pool:
        pool.submit(slow)
        time.sleep(8 * LIMIT)
        with pytest.raises(tx.UsageError, match="did not answer"), env_call:
            time.sleep(60)


def test_a_notebook_may_have_put_a_path_object_on_the_import_path(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    with watching(LIMIT), pytest.raises(tx.UsageError, match="did not answer"), env_call:
        time.sleep(60)


def test_a_breakpoint_may_last_longer():
    class Thinker(io.StringIO):
        def readline(self):
            time.sleep(8 * LIMIT)
            return "continue\n"

    shown = io.StringIO()
    with watching(LIMIT), env_call:
        pdb.Pdb(stdin=Thinker(), stdout=shown, nosigint=True, readrc=False).set_trace()
        time.sleep(0)
    assert "(Pdb)" in shown.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["__init__", "reset", "close"])
def test_an_env_may_hang_in_any_method(method):
    with pytest.raises(tx.UsageError, match=f"It was in {method}"):
        tx.train(*PPO, "env.id=run_probes:Stuck", f"env.kwargs.method={method}", "env.timeout=2")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["check", "eval", "record"])
def test_the_other_commands_end_too(name, capsys):
    stuck, named = ("env.kwargs.method=step", "env.timeout=2"), "env.id=run_probes:Stuck"
    own = {
        "check": ("run_probes:Stuck",),
        "eval": ("run", named),
        "record": ("random", named, "--out", "data"),
    }
    if name == "eval":
        tx.train(*PPO, "env.id=probes:Match", "frames=32", "out=run")
    assert command(name, *own[name], *stuck) == 1
    assert "did not answer within env.timeout=2 s" in "".join(capsys.readouterr())


@pytest.mark.slow
def test_a_worker_of_torchrls_collector_ends_the_run_which_saves(capfd):
    stuck = ("env.id=run_probes:Stuck", "env.kwargs={method: step, after: 40}", "env.timeout=3")
    every = ("eval.every=0", "checkpoint.every=0", "out=run")
    with pytest.raises(RuntimeError, match="worker 0"):
        tx.train(*PPO, *stuck, *every, "collector=process", "collector.workers=1")
    assert "did not answer within env.timeout=3 s" in capfd.readouterr().err
    assert saved_frames("run") == [64]


IN_A_CALL = """
import ctypes, pathlib, sys, time
from torchrl_ext.envs import watchdog

watchdog.SECONDS_TO_GIVE_UP = 1
with watchdog.watching(2), watchdog.env_call:
    pathlib.Path("called").touch()
    while not pathlib.Path("done").exists():
        time.sleep(0.01)
    if sys.argv[1] == "deadlocks":  # PyDLL keeps the GIL.
        native, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(64)
        native.pthread_mutex_lock(mutex), native.pthread_mutex_lock(mutex)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("fate", "status"), [("deadlocks", -signal.SIGKILL), ("is suspended", 0)])
def test_native_code_that_deadlocks_is_killed_but_not_a_suspended_job(fate, status, tmp_path):
    arguments = (sys.executable, "-c", IN_A_CALL, fate)
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for((tmp_path / "called").exists, process)
            if fate == "is suspended":
                psutil.Process(process.pid).suspend()
                time.sleep(5)
                psutil.Process(process.pid).resume()
            (tmp_path / "done").touch()
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == status, said
    assert ("It ignored an interruption, so the process is killed" in said) == bool(status)

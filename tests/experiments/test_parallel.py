"""Sweeps in real processes."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from run_tools import TRAIN, assert_same_run, logged_frames, run, saved_frames, wait_for
from sweep_tools import TINY, are_gone, jobs, stepping

import torchrl_ext as tx

MOODY = (*TINY, "env.id=sweep_tools:Moody")
slow = pytest.mark.slow
POOL, JOBLIB = ("-j", "2"), ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")


@pytest.mark.parametrize("placed", [pytest.param(POOL, marks=slow), JOBLIB])
def test_jobs_share_the_threads_and_outlive_a_crashed_one(placed):
    swept = ("env.kwargs.mood=crash,error,calm", "model.hidden=[512,512]", "batch_size=32")
    sweep = (*TRAIN, *MOODY, "-m", *swept, *placed, "out=sweep")
    ended = run(*sweep, env=os.environ | {"OMP_NUM_THREADS": "2", "LOKY_MAX_CPU_COUNT": "2"})
    assert ended.returncode == 1
    assert "mood=crash failed: Its process died" in ended.stderr
    assert "sweep_tools.py" in ended.stderr
    assert ended.stderr.splitlines()[-1].startswith("Error: 2 of 3 jobs failed")
    alone = tx.train(*MOODY, *swept[1:], "threads=1")
    assert tx.Result.read("sweep/env.kwargs.mood=calm").summary["threads"] == 1
    assert_same_run("sweep/env.kwargs.mood=calm", alone.dir)


@pytest.mark.parametrize(
    ("placed", "number"),
    [
        (POOL, signal.SIGINT),
        pytest.param(POOL, signal.SIGKILL, marks=slow),
        pytest.param(JOBLIB, signal.SIGINT, marks=slow),
        pytest.param(JOBLIB, signal.SIGTERM, marks=slow),
        pytest.param(JOBLIB, signal.SIGKILL, marks=slow),
        pytest.param(("--ray", *POOL), signal.SIGINT, marks=slow),
    ],
)
def test_a_stopped_sweep_saves_its_jobs_starts_no_more_and_goes_on(placed, number):
    sweep = (*MOODY, "frames=3200", "epochs=1", "batch_size=32", "seed=0,1,2", "out=sweep")
    Path("slow").touch()
    with subprocess.Popen([*TRAIN, *sweep, "-m", *placed], start_new_session=True) as process:
        wait_for(lambda: len(stepping()) == 2, process)
        children = [child.pid for child in psutil.Process(process.pid).children(recursive=True)]
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        assert process.wait(120) == (-number if number == signal.SIGKILL else 128 + number)
    assert are_gone([*stepping(), *children])
    assert jobs("sweep") == ["seed=0", "seed=1"]
    assert all(0 < saved_frames(f"sweep/{job}")[0] < 3200 for job in jobs("sweep"))
    Path("slow").unlink()
    assert [result.frames for result in tx.sweep(*sweep, jobs=1)] == [3200] * 3


@slow
@pytest.mark.parametrize("signals", [[signal.SIGUSR2], [signal.SIGTERM, signal.SIGUSR2]])
def test_a_preempted_job_saves_is_requeued_and_resumes(signals):
    sweep = (*MOODY, "frames=3200", "epochs=1", "batch_size=32", "hydra/launcher=submitit_local")
    Path("slow").touch()
    with subprocess.Popen([*TRAIN, *sweep, "-m", "seed=range(1)", "out=sweep"]) as process:
        wait_for(stepping, process)
        (first,) = stepping()
        for number in signals:
            os.kill(first, number)
        assert are_gone([first])
        (saved,) = saved_frames("sweep/seed=0")
        Path("slow").unlink()
        assert process.wait(120) == 0
    logs = "".join(path.read_text() for path in Path("sweep/.submitit").rglob("*.err"))
    assert f"Going on from frame {saved:,} to 3,200" in logs
    assert logged_frames("sweep/seed=0") == list(range(32, 3201, 32))


@slow
def test_a_sweep_and_a_search_run_on_ray():
    @tx.register_env("paid_twice")
    def make(pay=2.0):
        from sweep_tools import Moody

        return Moody(pay)

    results = tx.sweep(*TINY, "env.id=paid_twice", "seed=0,1", ray=True)
    assert [result.eval_return for result in results] == [20, 20]
    search = ("env.id=paid_twice", "env.kwargs.pay=interval(1,2)")
    tuned = tx.tune(*TINY, *search, trials=2, seeds=1, fresh_seeds=1, ray=True)
    assert tuned.score == pytest.approx(10 * tuned.study.best_params["env.kwargs.pay"])

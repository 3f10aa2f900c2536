import re
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from run_tools import assert_same_run, command, contents, signalled_at
from sweep_tools import TINY, jobs

import torchrl_ext as tx
from torchrl_ext.launch import launch


def test_a_sweep_has_a_folder_for_each_job_and_each_equals_a_single_run():
    assert command("train", *TINY, "-m", "seed=0,1", "optim.lr=1e-3,3e-4", "out=é 1,2") == 0
    assert jobs("é 1,2") == [f"optim.lr={lr},seed={s}" for lr in (0.0003, 0.001) for s in (0, 1)]
    alone = tx.train(*TINY, "seed=1", "optim.lr=3e-4")
    assert_same_run("é 1,2/optim.lr=0.0003,seed=1", alone.dir)
    assert tx.train("ppo", "resume=é 1,2/optim.lr=0.001,seed=0", "frames=96").frames == 96


def test_a_sweep_over_lists_schedules_and_groups_gets_a_new_folder():
    swept = ("model.hidden=[4],[4,4]", "clip_epsilon=choice({start:0.2,end:0})", "env=glob(gy*)")
    assert command("train", "-m", *TINY, *swept, "clip_epsilon.over=0.5") == 0
    saved = [OmegaConf.load(path) for path in Path("runs").glob("ppo-sweep-*/*/config.yaml")]
    assert sorted(list(cfg.model.hidden) for cfg in saved) == [[4], [4, 4]]
    assert [cfg.clip_epsilon for cfg in saved] == [{"start": 0.2, "end": 0, "over": 0.5}] * 2


def test_a_sweep_written_in_a_config_needs_no_flag():
    sweep = "hydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      seed: 3,4\n"
    Path("study.yaml").write_text(f"defaults: [ppo, _self_]\n{sweep}")
    assert command("train", "study", "--config-dir", ".", *TINY[1:], "out=study") == 0
    assert [tx.Result.read(f"study/{job}").summary["seed"] for job in jobs("study")] == [3, 4]
    assert command("train", "study", "--config-dir", ".", *TINY[1:], "seed=7", "out=one") == 0
    assert jobs("one") == ["seed=7"]


def test_a_sweep_whose_jobs_are_all_refused_leaves_nothing():
    assert command("train", "ppo", "-m", "seed=0,1", "env.id=CartPol-v1") == 1
    assert list(Path().iterdir()) == []


def test_a_sweep_run_again_resumes_skips_and_refuses_changes(capsys):
    sweep = (*TINY, "-m", "out=sweep")
    with signalled_at(32):
        launch(None, [*sweep, "seed=0,1"])
    assert jobs("sweep") == ["seed=0"]
    assert command("train", *sweep, "seed=0,1") == 0
    assert "Going on from frame 32 to 64" in capsys.readouterr().err

    finished = contents("sweep/seed=0")
    assert command("train", *sweep, "seed=range(3)") == 0
    assert jobs("sweep") == ["seed=0", "seed=1", "seed=2"]
    assert "more `frames`" not in capsys.readouterr().err  # which a sweep would refuse
    assert command("train", *sweep, "seed=0,1", "gamma=0.5") == 1
    assert "gamma was 0.99, not 0.5" in capsys.readouterr().err
    assert contents("sweep/seed=0") == finished

    for arguments, message in [
        (("out=sweep",), "already holds a sweep"),
        (("resume=sweep",), "run it again with the same `out`"),
        (("-m", "seed=0,1", "out=sweep/seed=0"), "already holds config.yaml"),
    ]:
        assert command("train", *TINY, *arguments) == 1
        assert message in capsys.readouterr().err


def test_failing_jobs_are_reported_and_the_others_still_run(capsys):
    env = ("env.id=run_probes:Spoiled", "env.kwargs.what=error,reward,nothing")
    assert command("train", *TINY, "-m", *env, "out=sweep") == 1
    errors = capsys.readouterr().err
    assert re.search(r"what=error failed: \nTraceback.*run_probes.py.*melted", errors, re.S)
    assert "what=reward failed: Copy 0 of the env gave nan" in errors
    assert tx.Result.read("sweep/env.kwargs.what=nothing").frames == 64


def test_python_gets_each_jobs_result_and_may_change_the_circumstances():
    first = tx.sweep(*TINY, "seed=2,1", "out=sweep", jobs=1)
    assert [result.summary["seed"] for result in first] == [2, 1]
    assert tx.sweep(*TINY, "seed=2,1", "out=sweep", "threads=2", jobs=1) == first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-j 2", "Add -m"),
        ("-m seed=0,1 -j -1", "at least 1"),
        ("-m seed=0,1 -j 2 hydra/launcher=joblib", "leave out jobs"),
        ("-m seed=range(1000000000)", "at most 100,000 jobs"),
        ("-m epochs=3,0,5", "epochs must be"),
        ("-m gamma=interval(0,1)", "`tune`"),
    ],
)
def test_a_mistaken_sweep_starts_no_job(capsys, arguments, message):
    assert command("train", *TINY, *arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == []

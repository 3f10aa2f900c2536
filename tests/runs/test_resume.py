import signal
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from run_tools import (
    PPO,
    SAC,
    SMALL_RUNS,
    assert_same_run,
    contents,
    logged_frames,
    rows,
    run,
    saved_frames,
    signalled_at,
    untimed_rows,
)

import torchrl_ext as tx
from torchrl_ext.errors import Interrupted

EVERY = ("log_every=32", "eval.every=64", "checkpoint.every=64")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return {
        name: tx.train(*settings, *EVERY, f"out={folder / name}")
        for name, settings in SMALL_RUNS.items()
    }


def test_a_run_stopped_twice_and_finished_in_a_new_process_equals_an_unbroken_one(unbroken):
    for name, (recipe, *settings) in SMALL_RUNS.items():
        with signalled_at(96):
            tx.train(recipe, *settings, *EVERY, f"out={name}")
        with signalled_at(128, signal.SIGTERM):  # which also cuts an evaluation short
            tx.train(recipe, f"resume={name}")
        assert saved_frames(name) == [128, 96]
    calls = [f"tx.train('{s[0]}', 'resume={name}')" for name, s in SMALL_RUNS.items()]
    ended = run(sys.executable, "-c", ";".join(["import torchrl_ext as tx", *calls]))
    assert ended.returncode == 0, ended.stderr

    for name, whole in unbroken.items():
        assert_same_run(name, whole.dir)
        assert untimed_rows(name) == untimed_rows(whole.dir)
        split = tx.Result.read(name)
        assert (split.eval_return, split.summary["best"]) == (
            whole.eval_return,
            whole.summary["best"],
        )
        assert split.metrics.seconds.is_monotonic_increasing


EXTENDED = SMALL_RUNS | {
    "replay with room": (*SMALL_RUNS["rainbow"], "buffer.size=10000", "env.num_envs=1")
}


@pytest.mark.parametrize("name", EXTENDED)
def test_a_run_extended_twice_equals_one_of_that_length(train, name):
    recipe, *settings = (*EXTENDED[name], "optim.lr=1e-3")
    train(recipe, *settings, "out=whole")
    train(recipe, *settings, "frames=96", "out=split")
    train(recipe, "resume=split", "frames=160")
    assert train(recipe, "resume=split", "frames=256").frames == 256
    assert_same_run("split", "whole")


@pytest.mark.parametrize("name", SMALL_RUNS)
def test_evaluating_logging_and_saving_change_nothing(unbroken, name):
    quiet = tx.train(*SMALL_RUNS[name], "eval.every=0", "checkpoint.every=0", "log_every=0")
    assert logged_frames(quiet.dir) == [256]
    assert_same_run(quiet.dir, unbroken[name].dir)
    assert quiet.eval_return == unbroken[name].eval_return


def test_an_env_that_draws_global_random_numbers_is_reproduced_too(train):
    settings = (*PPO, "env.id=run_probes:GloballyRandom")
    train(*settings, "out=whole")
    with signalled_at(96):
        train(*settings, "eval.every=32", "out=split")
    train("ppo", "resume=split")
    assert_same_run("split", "whole")


def test_another_seed_gives_another_run(train, unbroken):
    with pytest.raises(AssertionError):
        assert_same_run(train(*PPO, "seed=1").dir, unbroken["ppo"].dir)


def test_a_stop_during_the_last_round_loses_no_result(train, unbroken):
    with signalled_at(256):
        train(*PPO, *EVERY, "out=run")
    assert not Path("run/result.json").exists()
    assert tx.train("ppo", "resume=run").eval_return == unbroken["ppo"].eval_return
    assert untimed_rows("run") == untimed_rows(unbroken["ppo"].dir)


def test_a_signal_during_the_last_save_is_not_swallowed(train, monkeypatch):
    draw = "torchrl_ext.training.curves.save"
    monkeypatch.setattr(draw, lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(Interrupted, match="after finishing"):
        train(*PPO, "out=run")
    assert tx.Result.read("run").frames == 256


def test_more_frames_stretch_the_schedules_and_say_so(train, capsys):
    train(*PPO, "frames=128", "optim.lr={start: 0.008, end: 0}", "log_every=32", "out=run")
    train("ppo", "resume=run", "frames=256")
    assert "optim.lr stretches from 128 to 256 frames" in capsys.readouterr().err
    rates = [float(row["lr"]) * 1000 for row in rows("run")]
    assert rates == pytest.approx([8, 6, 4, 2, 4, 3, 2, 1])
    assert OmegaConf.load("run/config.yaml").frames == 256


def test_a_finished_run_is_left_as_it_is(train, capsys):
    first = train(*PPO, "frames=250", "out=run")
    before = contents("run")
    assert tx.train("ppo", "resume=run") == first
    assert tx.train("ppo", "resume=run", "frames=256") == first
    assert "has finished its 256 frames" in capsys.readouterr().err
    assert contents("run") == before


def test_a_stopped_run_can_be_cut_short(train):
    with signalled_at(96):
        train(*PPO, "out=run")
    assert tx.train("ppo", "resume=run", "frames=96").frames == 96


def test_the_same_command_with_resume_goes_on(train):
    settings = (*SAC, "preset=sb3", "env.kwargs.g=9.0")
    with signalled_at(60):
        train(*settings, "out=run")
    assert train(*settings, "out=run", "resume=run").frames == 256


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("ppo", "frames=100"), "frames=100 is fewer than the 256 already trained"),
        (("sac",), "is a run of ppo, not of sac"),
        (("mappo",), "is a run of ppo, not of mappo"),
        (("ppo", "seed=1"), "seed was 0, not 1"),
        (("ppo", "optim.lr=1e-3"), "optim.lr was {'start'"),
        (("ppo", "optim.lr.end=1e-4"), "optim.lr was {'start'"),
        (("ppo", "clip_epsilon={start: 0.2, end: 0}"), "clip_epsilon was 0.2"),
        (("ppo", "env.kwargs.sutton_barto_reward=true"), "env.kwargs was {}"),
        (("ppo", "model=gru"), "keeps its settings, and model"),
        (("ppo", "preset=sb3"), "keeps its settings"),
        (("ppo", "out=elsewhere"), "resumes in its own folder"),
        (("ppo", "frames=512", "eval.every=-1"), "eval.every must be"),
        (("ppo", "frames=512", "logger=tensorboard", "logger.kwargs.x=1"), "refuses its"),
    ],
)
def test_a_refused_resume_changes_nothing(unbroken, arguments, message):
    folder = unbroken["ppo"].dir
    before = contents(folder)
    with pytest.raises(tx.UsageError, match=message):
        tx.train(*arguments, f"resume={folder}")
    assert contents(folder) == before


def test_choosing_the_default_of_a_group_is_a_change_too(unbroken):
    with pytest.raises(tx.UsageError, match="keeps its settings, and model"):
        tx.train("ppo", "model=mlp", f"resume={unbroken['gru'].dir}")


def test_a_folder_with_no_run_is_refused():
    with pytest.raises(tx.UsageError, match="nowhere is not a run's folder"):
        tx.train("ppo", "resume=nowhere")
    assert not Path("nowhere").exists()


def test_a_key_newer_than_the_run_takes_its_default(train):
    train(*PPO, "out=run")
    saved = OmegaConf.load("run/config.yaml")
    del saved.optim.weight_decay
    OmegaConf.save(saved, "run/config.yaml")
    assert train("ppo", "resume=run", "frames=288").frames == 288
    assert OmegaConf.load("run/config.yaml").optim.weight_decay == 0


def test_a_finished_run_without_checkpoints_is_not_started_again(train):
    train(*PPO, "out=run")
    Path("run/checkpoints/256.pt").unlink()
    before = contents("run")
    with pytest.raises(tx.UsageError, match="its checkpoints are gone"):
        train("ppo", "resume=run", "frames=512")
    assert contents("run") == before

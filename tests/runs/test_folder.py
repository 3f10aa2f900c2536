import gc
import json
import signal
import threading
import weakref
from pathlib import Path

import psutil
import pytest
import torch
from omegaconf import OmegaConf
from run_tools import PPO, SAC, contents, logged_frames, run

import torchrl_ext as tx
from torchrl_ext.training.metrics_log import MetricsLog


def test_a_finished_run_has_its_files():
    settings = ("env.id=probes:Const", "log_every=100", "eval.every=128", "checkpoint.every=0")
    result = tx.train(*PPO, *settings, "+env.kwargs.length=${model.hidden.0}")
    assert result.dir.parent == Path("runs").absolute()
    files = {str(path.relative_to(result.dir)) for path in contents(result.dir)} - {".lock"}
    assert files == {"config.yaml", "metrics.csv", "curve.png", "result.json"} | {
        "checkpoints/256.pt",
        "checkpoints/best.pt",
    }
    assert "length: 8" in (result.dir / "config.yaml").read_text()
    assert (result.dir / "curve.png").read_bytes().startswith(b"\x89PNG")
    summary = json.loads((result.dir / "result.json").read_text())
    assert (summary["eval_return"], summary["frames"], summary["updates"]) == (8, 256, 32)
    assert summary["versions"]["torch"] == torch.__version__
    assert 0 < summary["seconds"] == result.seconds
    metrics = result.metrics.fillna(-1)
    assert list(metrics.frames) == [128, 224, 256]
    assert list(metrics.episode_return) == [8, 8, 8]
    assert list(metrics.eval_return) == [8, -1, 8]


def test_the_result_names_the_commit_of_the_working_folder(train):
    git = ("git", "-c", "user.name=a", "-c", "user.email=a@example.org")
    Path("notes").write_text("one")
    for arguments in (
        ["init"],
        ["add", "notes"],
        ["commit", "-m", "one"],
        ["tag", "-am", "v", "v"],
    ):
        run(*git, *arguments, check=True)
    commit = run(*git, "rev-parse", "HEAD").stdout.strip()
    for dirty in (False, True):
        summary = train(*PPO, "frames=32").summary
        assert (summary["git_commit"], summary["git_dirty"]) == (commit, dirty)
        Path("notes").write_text("two")


@pytest.mark.parametrize("out", ["my runs/été [1]", "2024", "~/run"])
def test_any_name_serves_as_a_folder(train, out, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert train(*SAC, "frames=50", f"out={out}").dir == Path(out).expanduser().absolute()
    assert train("sac", f"resume={out}", "frames=60").frames == 60


def test_a_moved_run_resumes(train):
    train(*PPO, "out=here")
    Path("here").rename("there")
    assert train("ppo", "resume=there", "frames=288").dir == Path("there").absolute()
    assert not Path("here").exists()


def test_an_out_that_is_taken_is_refused_and_untouched(train):
    Path("run").mkdir()
    Path("run/notes").write_text("A folder may hold other things.")
    train(*PPO, "out=run")
    before = contents("run")
    for out, message in [
        ("run", "go on with that run by resume="),
        ("run/notes", "is a file"),
        ("run/notes/deeper", "Could not make the folder"),
    ]:
        with pytest.raises(tx.UsageError, match=message):
            train(*PPO, f"out={out}")
    assert contents("run") == before


def test_a_saved_config_is_a_recipe_that_repeats_the_run(train):
    first = train(*PPO, "seed=5", "out=run")
    again = tx.train("config", config_dir="run")
    assert OmegaConf.load(again.dir / "config.yaml").seed == 5
    assert again.metrics.loss_critic[0] == first.metrics.loss_critic[0]


def test_runs_in_one_process_leave_nothing_behind(train):
    from torchrl_ext.sota import ppo

    watched = []

    @tx.recipe("ppo")
    def watching(cfg, run):
        watched.extend([weakref.ref(run), weakref.ref(run.env), weakref.ref(run.compiler)])
        ppo.train.function(cfg, run)

    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        process = psutil.Process()
        used = (process.num_fds(), len(process.children()), threading.active_count())
        return handlers, used, torch.get_num_threads(), gc.get_freeze_count()

    train(*PPO)
    gc.collect()
    before = state()
    train(watching, *PPO[1:], "progress=true", "threads=2")
    with pytest.raises(tx.NonFiniteError):
        train(watching, *PPO[1:], "env.id=run_probes:Spoiled", "env.kwargs.after=40")
    gc.collect()
    assert state() == before
    assert [reference() for reference in watched] == [None] * 6


def test_a_run_can_be_started_from_a_thread(train):
    thread = threading.Thread(target=train, args=(*PPO, "out=run"))
    thread.start()
    thread.join()
    assert tx.Result.read("run").frames == 256


def test_the_log_grows_columns_merges_a_repeat_and_drops_what_a_resume_will_redo():
    path = Path("metrics.csv")
    log = MetricsLog(path, 0)
    log.add(10, {"a": 1})
    log.add(20, {"b,c": 0.5})
    log.add(20, {"a": 2})
    log.add(30, {"a": 3})
    assert path.read_text() == 'frames,a,"b,c"\n10,1,\n20,2,0.5\n30,3,\n'
    MetricsLog(path, 20).add(25, {"a": 4})
    assert logged_frames(".") == [10, 20, 25]

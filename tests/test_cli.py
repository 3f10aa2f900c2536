import contextlib
import fcntl
import os
import pty
import re
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from run_tools import PPO, ROOT, TRAIN, assert_same_run, command, run
from sweep_tools import TINY, jobs

import torchrl_ext as tx


def test_a_script_runs_a_variant_by_its_config_name():
    script = (sys.executable, ROOT / "sota/ppo.py", "--config-name", "mappo")
    ended = run(*script, *TINY[1:], "out=run")
    assert ended.returncode == 0, ended.stderr
    assert re.fullmatch(
        r"eval_return \S+ after 64 frames in \d+ s\. Saved in .*run\n", ended.stdout
    )
    saved = OmegaConf.load("run/config.yaml")
    assert (saved.recipe, saved.critic.centralized, saved.env.suite) == ("mappo", True, "vmas")
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_a_terminal_gets_a_progress_bar_with_returns_and_speed():
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 120, 0, 0))
    shown = b""
    with subprocess.Popen([*TRAIN, *PPO, "progress=true"], stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):
            while text := os.read(reader, 4096):
                shown += text
    os.close(reader)
    assert process.returncode == 0
    assert shown.count(b"\n") == 1
    bar = r"ppo on CartPole-v1: 100%.* 256/256 .* frames/s, .*return=[\d.]+"
    assert re.search(bar, shown.decode().split("\r")[-2])


def test_without_a_terminal_each_evaluation_prints_a_line(capsys):
    assert command("train", *TINY, "progress=true", "eval.every=32") == 0
    lines = capsys.readouterr().err.splitlines()
    assert [re.fullmatch(r"(\d+) frames in .*eval [\d.]+", line)[1] for line in lines] == [
        "32",
        "64",
    ]


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("--help", "Train a recipe"),
        ("train --help", "usage: torchrl-ext train RECIPE"),
        ("train ppo --help", "  logger: local, mlflow, tensorboard, wandb"),
        ("train sac -h seed=7", "seed: 7"),
        ("train ppo --cfg job --resolve frames=1e3", "frames: 1000\n"),
        ("train --cfg job mappo", "centralized: true"),
        ("train ppo --cfg hydra", "BasicSweeper"),
        ("list", "mappo"),
    ],
)
def test_showing_trains_nothing(capsys, arguments, shown):
    assert command(*arguments.split()) == 0
    assert shown in capsys.readouterr().out
    assert list(Path().iterdir()) == []


def test_info_shows_which_files_make_a_recipe():
    assert " ippo:" in run(*TRAIN, "mappo", "--info", "defaults-tree", check=True).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian ppo", "Did you mean 'train'?"),
        ("train", "Name a recipe"),
        ("train seed=1", "Name a recipe"),
        ("train ppo +epoch=3 out=a/b", "Did you mean 'epochs'?"),
        ("train ppo env.id=CartPol-v1 out=a/b", "CartPole"),
        ("train ppo eval.metric=eval_retrun", "Did you mean 'eval_return'?"),
        ("train ppo collector=process collector.workers=3 out=a/b", "collector.workers=3"),
        ("train ppo model.id=mpl", "Did you mean 'mlp'?"),
        ("train ppo imports=no_such_module", "no_such_module"),
        ("train ppo device=cuda:99", "device=cuda:99"),
        ("train sac env.id=CartPole-v1", "Discrete"),
        ("train ppo -m seed=0,1 epoch=3", "Did you mean 'epochs'?"),
        ("train ppo -m model=mlp,gur", "Did you mean 'gru'?"),
        ("train ppo -m gamma=0.9,9.9", "gamma must be"),
        ("train ppo -m seed=range(0)", "has no values"),
        ("train ppo -m hydra/sweeper=none", "hydra/sweeper"),
    ],
)
def test_a_mistake_gets_a_short_message_and_leaves_nothing(capsys, arguments, message):
    assert command(*arguments.split()) == 1
    error = capsys.readouterr().err
    assert error.startswith("Error: ")
    assert message in error
    assert len(error.splitlines()) <= 3
    assert list(Path().iterdir()) == []


def test_an_error_in_the_users_env_keeps_its_traceback():
    with pytest.raises(ZeroDivisionError, match="the reactor melted") as error:
        command("train", *TINY, "env.id=run_probes:Spoiled", "env.kwargs.what=error")
    assert error.traceback[-1].path.name == "run_probes.py"


OWN_SCRIPT = '''
"""PPO that writes down its motto."""
from pathlib import Path

import torchrl_ext as tx
from torchrl_ext.sota.ppo import train as ppo


@tx.recipe("mine")
def train(cfg, run):
    ppo.function(cfg, run)
    Path(run.dir, "motto").write_text(cfg.motto)


if __name__ == "__main__":
    train.main()
'''


def test_a_script_of_ones_own_trains_sweeps_and_resumes(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("lab").mkdir()
    Path("lab/my_algorithm.py").write_text(OWN_SCRIPT)
    Path("lab/mine.yaml").write_text("defaults: [ppo, _self_]\nscript: my_algorithm\nmotto: go\n")
    ended = run(sys.executable, "lab/my_algorithm.py", *TINY[1:], "-m", "motto=a,b", "out=sweep")
    assert ended.returncode == 0, ended.stderr
    assert [Path("sweep", job, "motto").read_text() for job in jobs("sweep")] == ["a", "b"]

    assert command("train", "mine", "--config-dir=lab", "resume=sweep/motto=b", "frames=96") == 0
    result = tx.train(sys.modules["my_algorithm"].train, "resume=sweep/motto=b", "frames=128")
    assert (result.frames, (result.dir / "motto").read_text()) == (128, "b")


def test_a_recipe_needs_no_file_if_it_uses_a_shipped_config():
    from torchrl_ext.sota import ppo

    seen = []

    @tx.recipe("ppo")
    def mine(cfg, run):
        seen.append(cfg.frames)
        ppo.train.function(cfg, run)

    assert_same_run(tx.train(mine, *TINY[1:]).dir, tx.train(ppo.train, *TINY[1:]).dir)
    assert seen == [64]
    with pytest.raises(tx.UsageError, match=r"must call run\.fit"):
        tx.train(tx.recipe("ppo")(lambda cfg, run: None))

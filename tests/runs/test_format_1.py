"""Runs as earlier versions stored them.

Users have such folders, so a change that breaks these tests needs a new format and a reader for
the old one. `format_1/` is SAC on `probes:Match`, stopped at frame 96 of 256, with a wrapped
replay. `format_1_families/` has a run of each family that stores other state.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from run_tools import logged_frames, rows, untimed_rows

import torchrl_ext as tx

SAVED = Path(__file__).with_name("format_1")


def test_its_agent_acts_as_it_did_when_saved():
    agent = tx.load(SAVED)
    actions = [agent.act(np.float32([sign]))[0] for sign in (-1, 1)]
    assert actions == pytest.approx([-0.185827, -0.170497], abs=1e-5)


def test_it_resumes_mid_episode_with_no_second_warm_up(capsys):
    shutil.copytree(SAVED, "run")
    assert tx.train("sac", "resume=run").summary["updates"] == 256 - 40
    assert capsys.readouterr().err == "Going on from frame 96 to 256.\n"
    assert logged_frames("run") == list(range(32, 257, 32))


def unpacked(family):
    """Its last row is an evaluation at frame 64, which its agent has to repeat."""
    shutil.unpack_archive(SAVED.with_name("format_1_families") / f"{family}.zip")
    logged = float(rows("run")[-1]["eval_return"])
    assert tx.evaluate("run")["eval_return"] == pytest.approx(logged, abs=1e-4)


@pytest.mark.parametrize(
    ("family", "recipe"),
    [
        ("on-policy", "ppo"),  # recurrent
        ("multi-agent", "qmix"),
        ("offline", "iql"),  # with the dataset that `record` wrote for it
        ("bandit", "bandit"),
        ("model-based", "dreamer"),
        pytest.param("actors", "apex", marks=pytest.mark.slow),
        pytest.param("language", "grpo", marks=pytest.mark.slow),
    ],
)
def test_each_familys_stopped_run_scores_as_it_logged_and_goes_on(family, recipe):
    unpacked(family)
    before = untimed_rows("run")
    result = tx.train(recipe, "resume=run", "frames=96")
    assert untimed_rows("run")[:-1] == before
    assert result.frames == 96
    assert result.summary["updates"] > int(before[-1]["updates"]) > 0


def test_an_agent_of_skills_scores_as_it_logged_and_resumes_without_retraining():
    unpacked("skills")
    assert tx.Result.read("run/skills/plan").frames == 64
    tx.train("skills", "resume=run")
    assert not Path("run/outdated").exists()

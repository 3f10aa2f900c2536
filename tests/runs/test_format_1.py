"""`format_1/` is SAC on `probes:Match`, stopped at frame 96 of 256, with a wrapped replay.

Users have such folders, so a change that breaks these tests needs a new format and a reader for
the old one.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from run_tools import logged_frames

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

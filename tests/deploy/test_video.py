import os
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from probes import Match
from run_tools import command, run

import torchrl_ext as tx
from torchrl_ext.envs import make_env
from torchrl_ext.training.video import record_video

SMALL = ("compile=false", "model.hidden=[8]", "env.num_envs=2", "rollout_steps=8", "frames=16")


class Lamp(Match):
    """Takes no `render_mode`. Its picture has an odd size, and gets redder with each step."""

    def render(self):
        return np.full((7, 9, 3), (20 * self.t, 0, 200), np.uint8)


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(path)
    about = next(reader)
    shape = (*about["size"][::-1], 3)
    return np.array([np.frombuffer(frame, np.uint8).reshape(shape) for frame in reader]), about[
        "fps"
    ]


def test_each_step_of_an_own_env_is_one_frame(train, capsys):
    tx.register_env("lamp")(Lamp)
    folder = train("ppo", *SMALL, "env.id=lamp").dir
    assert command("video", str(folder), "--episodes=2", "--fps=5") == 0
    assert capsys.readouterr().out.endswith(f"{folder / 'video.mp4'}\n")
    frames, fps = frames_of(folder / "video.mp4")
    assert (fps, frames.shape) == (5, (22, 246, 316, 3))
    expected = [(20 * step, 0, 200) for step in range(11)] * 2
    np.testing.assert_allclose(frames.mean((1, 2)), expected, atol=4)


@pytest.mark.parametrize(
    ("overrides", "fps"),
    [
        (("env=gym", "env.id=Pendulum-v1"), 30),
        (("env=pettingzoo", "env.id=mpe2.simple_tag_v4", "+groups.agent.player=random"), 10),
        (("env=vmas", "env.id=balance"), 10),
    ],
)
def test_suites_render_without_a_display(train, monkeypatch, overrides, fps):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setitem(sys.modules, "pyglet", None)
    folder = train("ippo", *SMALL, *overrides, "eval.max_steps=2").dir
    frames, rate = frames_of(record_video(folder, "eval.max_steps=4", out="films/one.mp4"))
    assert (len(frames), rate) == (5, fps)
    assert np.median(frames) > 250  # Each draws on white.
    assert np.abs(frames[0].astype(int) - frames[-1]).max() > 50


def test_vmas_draws_each_entity_where_it_is():
    env = make_env({"suite": "vmas", "id": "transport"})
    env.reset()
    pixels = env.simulator.render().pixels
    left, right, bottom, top = env.simulator.env.viewer.bounds
    for landmark in env.simulator.env.world.landmarks:
        x, y = landmark.state.pos[0].tolist()
        row, column = 700 * (top - y) / (top - bottom), 700 * (x - left) / (right - left)
        colour = np.asarray(landmark.color).reshape(-1, 3)[0]
        np.testing.assert_allclose(pixels[int(row), int(column)], 255 * colour, atol=1)
    assert "vmas.simulator.rendering" not in sys.modules


@pytest.mark.slow
def test_mujoco_renders_or_says_what_to_install(train):
    pytest.importorskip("mujoco")
    folder = train("ppo", *SMALL, "env.id=Hopper-v5", "eval.max_steps=3").dir
    environment = {name: value for name, value in os.environ.items() if name != "DISPLAY"}
    done = run(sys.executable, "-m", "torchrl_ext", "video", folder, env=environment)
    if done.returncode:
        assert "Install EGL" in done.stderr
    else:
        assert frames_of(folder / "video.mp4")[0].std() > 20


def test_mistakes_are_named_and_nothing_is_written(train):
    folder = train("ppo", *SMALL, "env.id=probes:Match").dir
    before = set(folder.iterdir())
    for arguments, message in [
        ({}, "Match cannot render"),
        ({"out": folder / "metrics.csv"}, r"end in \.mp4"),
        ({"episodes": 0}, "at least one episode"),
    ]:
        with pytest.raises(tx.UsageError, match=message):
            record_video(folder, **arguments)
    assert set(folder.iterdir()) == before

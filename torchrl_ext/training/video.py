"""A stored agent's episodes as an MP4 file."""

from __future__ import annotations

import contextlib
import itertools
import math
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imageio_ffmpeg
from PIL import Image
from torchrl.envs import EnvBase

from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import groups_of
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.episodes import DONE
from torchrl_ext.envs.rendering import Picture, with_render_mode
from torchrl_ext.envs.spaces import as_key
from torchrl_ext.envs.transforms import load_transform_state
from torchrl_ext.envs.watchdog import watching
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.graph import Compiler
from torchrl_ext.plain_data import from_config
from torchrl_ext.seeding import RandomStream, derive_seed
from torchrl_ext.training import checkpoints
from torchrl_ext.training.agent import controller_of
from torchrl_ext.training.files import replacing
from torchrl_ext.training.scoring import StoredRun, output_path

_CAP_WITHOUT_TIME_LIMIT = 1000
_SHORTEST_SIDE = 240


def record_video(
    run: Path | str,
    *overrides: str,
    which: checkpoints.Which = "last",
    out: Path | str | None = None,
    episodes: int = 1,
    fps: float | None = None,
) -> Path:
    """Film deterministic episodes, with `env`, `groups`, `eval` or `seed` overridden."""
    if episodes < 1 or not (fps is None or 0.1 <= fps <= 1000):
        raise UsageError("A video needs at least one episode, and fps between 0.1 and 1000.")
    stored = StoredRun(run, overrides, which)
    path = output_path(out, stored.dir / "video.mp4")
    with (
        watching(stored.cfg.env.timeout),
        RandomStream(derive_seed(stored.seed, "policy")).active(),
        contextlib.closing(_rendering_env(stored)) as env,
    ):
        _encode(_pictures(stored, env, episodes), path, fps)
    return path


def _rendering_env(stored: StoredRun) -> EnvBase:
    def build(**changes: Any) -> EnvBase:
        return stored.env_maker(**changes)(stored.seed, 1).eval()

    return with_render_mode(build, from_config(stored.cfg.env.kwargs))


def _pictures(stored: StoredRun, env: EnvBase, episodes: int) -> Iterator[Picture]:
    load_transform_state(env, stored.agent["transform_state"])
    controller = controller_of(stored.agent, groups_of(env))
    decide = Acting(controller, Compiler("trace"), "video", explore=False)
    env.episodes.ends_on_life_loss = False
    has_limit = env.episodes.max_steps or env.simulator.time_limit
    cap = stored.cfg.eval.max_steps or (None if has_limit else _CAP_WITHOUT_TIME_LIMIT)
    for _ in range(episodes):
        now = env.reset()
        yield env.simulator.render()
        for _ in itertools.islice(itertools.count(), cap):
            decided = decide(to_arrays(now))
            for key in env.action_keys:
                now[key] = decided[as_key(key)]
            now = env.step_mdp(env.step(now))
            yield env.simulator.render()
            if now[DONE][0]:
                break
        else:
            if not stored.cfg.eval.max_steps:
                notify(f"The video ends an episode after {cap:,} steps. Set eval.max_steps.")


def _encode(pictures: Iterator[Picture], path: Path, fps: float | None) -> None:
    first = next(pictures)
    height, width, _ = first.pixels.shape
    zoom = math.ceil(_SHORTEST_SIDE / min(height, width))
    size = tuple(side * zoom + side * zoom % 2 for side in (width, height))  # H.264 needs even.
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "video.mp4")
        options = ["-preset", "veryfast", "-movflags", "+faststart"]
        writer = imageio_ffmpeg.write_frames(
            draft, size, fps=fps or first.rate, macro_block_size=2, output_params=options
        )
        with contextlib.closing(writer):
            writer.send(None)
            for picture in itertools.chain([first], pictures):
                image = Image.fromarray(picture.pixels).resize(size, Image.Resampling.NEAREST)
                writer.send(image.tobytes())
        with replacing(path) as file, draft.open("rb") as finished:
            shutil.copyfileobj(finished, file)

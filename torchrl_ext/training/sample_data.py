"""The small dataset that a run records for itself when it is given none."""

from __future__ import annotations

import hashlib
import itertools
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock
from omegaconf import DictConfig

from torchrl_ext import registry
from torchrl_ext.config import compose
from torchrl_ext.datasets import Episode, write_dataset
from torchrl_ext.datasets.columns import cache_folder
from torchrl_ext.datasets.minari_files import ENV_SETTINGS
from torchrl_ext.envs import Group
from torchrl_ext.errors import Interrupted, notify
from torchrl_ext.models import ActionLayout
from torchrl_ext.training.checkpoints import Checkpoints
from torchrl_ext.training.recording import RANDOM, Behaviour, Recorder
from torchrl_ext.training.result import Result

# Each is about the shortest run that solves Pendulum or CartPole.
_SAC = ("sac", "frames=6000", "model.hidden=[64,64]", "batch_size=128", "optim.lr=3e-3")
_PPO = ("ppo", "frames=30720")
_STAGES = 20
# The middling players of mixed data: how far each has come from random play towards the expert.
_SKILLS, _NOISE = (0.1, 0.25, 0.5), 0.5


def sample_dataset(cfg: DictConfig, group: Group) -> Path:
    """The cached folder for `cfg.env` and `cfg.dataset`. Of parallel jobs, one records it."""
    teacher = _teacher_config(cfg, group)
    recorder, quality, episodes = (
        Recorder(teacher, "best"),
        cfg.dataset.quality,
        cfg.dataset.episodes,
    )
    # One random episode stands for the env's code, which may have changed under the same id.
    (probe,) = recorder.play(RANDOM, 0, 1, "probe")
    digest = hashlib.sha256(repr((teacher, episodes, _SKILLS, _NOISE)).encode())
    for array in (probe.rewards, *probe.observed.values(), *probe.actions.values()):
        digest.update(array.tobytes())
    name = re.sub(r"[^\w-]+", "_", f"{cfg.env.id[-60:]}-{quality}-{digest.hexdigest()[:10]}")
    folder = cache_folder() / name
    with filelock.FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            notify("No dataset was named, so this run takes one that was recorded earlier.")
            return folder
        notify(
            f"No dataset was named. Training {teacher.recipe} on {cfg.env.id} for "
            f"{teacher.frames:,} frames, to record and cache a small one of {quality} quality."
        )
        with tempfile.TemporaryDirectory() as scratch:
            run = (result := _trained(teacher, Path(scratch, "teacher"))).dir
            low, high = recorder.reference_returns(run, "mark")
            played = list(recorder.play(run, 0, episodes, "expert"))
            players: list[Behaviour] = [RANDOM]
            players += [_stage_nearest(result, low + skill * (high - low)) for skill in _SKILLS]
            others = _noisy_play(recorder, players, played) if quality == "mixed" else ()
            return write_dataset(
                folder,
                itertools.chain(played, others),
                recorder.group,
                recorder.env_settings,
                reference_returns=(low, high) if high > low else None,
                description=f"Play of {quality} quality, from a short run of {teacher.recipe}.",
            )


def _teacher_config(cfg: DictConfig, group: Group) -> DictConfig:
    actions = ActionLayout(group)
    recipe = _SAC if actions.is_bounded and not actions.sizes else _PPO
    teacher = compose(*recipe, "device=cpu", "threads=1", "compile=trace", "progress=false")
    teacher.env.update({key: cfg.env[key] for key in ENV_SETTINGS})
    teacher.frames = cfg.dataset.teacher_frames or teacher.frames
    teacher.eval.every = teacher.checkpoint.every = max(teacher.frames // _STAGES, 1)
    teacher.checkpoint.keep, teacher.eval.episodes = _STAGES + 1, 3
    teacher.imports, teacher.eval.max_steps = cfg.imports, cfg.eval.max_steps
    return teacher


def _trained(teacher: DictConfig, out: Path) -> Result:
    teacher.out = str(out)
    try:
        return registry.locate(f"{teacher.script}:train")(teacher)
    except Interrupted:  # Its own message offers to resume a folder that is about to go.
        raise Interrupted("Stopped before the dataset was recorded.") from None


def _stage_nearest(teacher: Result, score: float) -> Path:
    scores = teacher.metrics.set_index("frames")["eval_return"]
    stages = Checkpoints(teacher.dir).paths()[::-1]
    return min(stages, key=lambda stage: abs(scores[int(stage.stem)] - score))


def _noisy_play(
    recorder: Recorder, players: list[Behaviour], expert: list[Episode]
) -> Iterator[Episode]:
    """Each player gets as many steps as the expert, since equal episodes would favour long ones."""
    for index, player in enumerate(players):
        left = sum(len(episode.rewards) for episode in expert)
        while left > 0:
            for episode in recorder.play(player, _NOISE, len(expert), f"{index}, {left}"):
                left -= len(episode.rewards)
                yield episode

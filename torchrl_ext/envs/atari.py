"""Atari games from ale-py, with the standard preprocessing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation, TimeLimit

from torchrl_ext import registry
from torchrl_ext.errors import UsageError, unknown

with registry.extra("atari"):
    import ale_py
    import cv2  # noqa: F401  (AtariPreprocessing resizes with it)

_HALF_HOUR_OF_FRAMES = 108_000


def ids() -> list[str]:
    specs = gymnasium.registry.items()
    return [name for name, spec in specs if str(spec.entry_point).startswith("ale_py")]


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., gymnasium.Env[Any, Any]]:
    return functools.partial(make_atari, _known(env_id), max_steps=max_steps)


def make_atari(
    env_id: str,
    *,
    frame_skip: int = 4,
    frame_stack: int = 4,
    noop_max: int = 30,
    screen_size: int = 84,
    max_steps: int | None = None,
    **options: Any,
) -> gymnasium.Env[Any, Any]:
    """Whole games with raw rewards, seen as grey frames of uint8, the oldest first.

    `options` go to ale-py, as `repeat_action_probability` and `render_mode` do.
    """
    fixed: dict[str, Any] = {
        "frameskip": 1,
        "obs_type": "grayscale",
        "max_num_frames_per_episode": None,
    }
    allowed = {*registry.parameters_of(make_atari), *registry.parameters_of(ale_py.AtariEnv)}
    for name in options.keys() - (allowed := allowed - {*fixed, "env_id", "game"}):
        raise unknown("argument in env.kwargs:", name, allowed)
    if min(frame_skip, frame_stack, screen_size, noop_max + 1) < 1:
        raise UsageError(
            "env.kwargs: frame_skip, frame_stack and screen_size must be at least 1, and "
            "noop_max at least 0."
        )
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gymnasium.make(_known(env_id), disable_env_checker=True, **fixed | options)
    has_noop = env.get_wrapper_attr("get_action_meanings")()[0] == "NOOP"
    env = AtariPreprocessing(env, noop_max if has_noop else 0, frame_skip, screen_size)
    env = FrameStackObservation(env, frame_stack)
    return TimeLimit(env, max_steps or _HALF_HOUR_OF_FRAMES // frame_skip)


def _known(env_id: str) -> str:
    for name in (env_id, f"ALE/{env_id}-v5"):
        if name in ids():
            return name
    raise unknown("env.id", env_id, [*ids(), *registry.envs.names()])

"""The DeepMind Control Suite, through Shimmy's Gymnasium adapter."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium

from torchrl_ext import registry
from torchrl_ext.envs.rendering import headless_settings, no_opengl
from torchrl_ext.errors import unknown

with registry.extra("dm_control"), warnings.catch_warnings():
    warnings.filterwarnings("ignore", module="glfw")  # It misses a display that no step needs.
    from dm_control import _render, suite
    from shimmy.dm_control_compatibility import DmControlCompatibilityV0


def ids() -> list[str]:
    return [f"{domain}-{task}" for domain, task in suite.ALL_TASKS]


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., gymnasium.Env[Any, Any]]:
    _task(env_id)
    # A limit of the task's own would cut a longer `max_steps` short.
    limit: dict[str, Any] = {"time_limit": float("inf")} if max_steps else {}
    return functools.partial(make_dm_control, env_id, **limit)


def make_dm_control(
    env_id: str, *, render_mode: str | None = None, **options: Any
) -> gymnasium.Env[Any, Any]:
    """A task such as `cheetah-run`, with its Dict of observations. `options` go to the task."""
    task = _task(env_id)
    # Some tasks draw their model as they are built, and all copies must be the same task.
    options = {"random": 0} | options
    registry.check_arguments(task, "env.kwargs", **options)
    backend = headless_settings().get("MUJOCO_GL") if render_mode else None
    if backend in ("egl", "osmesa"):  # It chose as it was imported, and chose a window.
        try:
            _render.Renderer = getattr(_render, f"_import_{backend}")()
        except (ImportError, AttributeError) as error:
            raise no_opengl() from error
    return DmControlCompatibilityV0(task(**options), render_mode)


def _task(env_id: str) -> Callable[..., Any]:
    if env_id not in ids():
        raise unknown("env.id", env_id, [*ids(), *registry.envs.names()])
    domain, _, name = env_id.partition("-")
    return getattr(suite, domain).SUITE[name]

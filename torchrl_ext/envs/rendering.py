"""Pictures of envs that have Gymnasium's `render`, with no display."""

from __future__ import annotations

import functools
import gc
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from ctypes.util import find_library
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

from torchrl_ext.errors import UsageError

_USUAL_RATE = 30


class Picture(NamedTuple):
    pixels: NDArray[np.uint8]
    """Height, width and RGB."""
    rate: float
    """Steps per second at the env's natural speed."""


def cannot_render(env: object) -> UsageError:
    return UsageError(
        f"{type(env).__name__} cannot render. For a video, the env needs a render() that returns "
        "an RGB array of uint8, as with Gymnasium's render_mode='rgb_array'."
    )


def no_opengl() -> UsageError:
    return UsageError(
        "MuJoCo found no OpenGL to render with. Install EGL (apt-get install libegl1 "
        "libgl1-mesa-dri) or OSMesa (libosmesa6). MUJOCO_GL=egl or osmesa chooses one."
    )


def with_render_mode[Built](build: Callable[..., Built], kwargs: Mapping[str, Any]) -> Built:
    """`build(**changes to the env config)`, with a `render_mode` if the env's factory takes one."""
    try:
        return build(workers=0, kwargs={**kwargs, "render_mode": "rgb_array"})
    except (TypeError, UsageError) as error:
        if "render_mode" not in str(error):
            raise
    return build(workers=0)


def picture_of(env: Any) -> Picture:
    inner = getattr(env, "unwrapped", env)
    if not hasattr(env, "render"):
        raise cannot_render(inner)
    if getattr(inner, "render_mode", "") is None:  # Its factory had no way to set it.
        inner.render_mode = "rgb_array"
    try:
        with patch.dict(os.environ, headless_settings()):
            pixels = np.asarray(env.render())
    except NotImplementedError:
        raise cannot_render(inner) from None
    except Exception as error:
        if not _comes_from_opengl(error):
            raise
        with patch("sys.unraisablehook"):  # Its half-built viewers fail again as they are freed.
            traceback.clear_frames(error.__traceback__)
            gc.collect()
        raise no_opengl() from error
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
        raise cannot_render(inner)
    metadata = getattr(env, "metadata", None) or {}
    return Picture(pixels[..., :3].copy(), metadata.get("render_fps") or _USUAL_RATE)


@functools.cache
def headless_settings() -> dict[str, str]:
    """Left alone, pygame looks for a screen and a sound card, and MuJoCo gives up without one."""
    settings = {"SDL_AUDIODRIVER": "dummy", "SDL_VIDEODRIVER": "dummy"}
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        settings["MUJOCO_GL"] = "egl" if find_library("EGL") else "osmesa"
    return {name: os.environ.get(name, value) for name, value in settings.items()}


def _comes_from_opengl(error: Exception) -> bool:
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    renderers = ("gymnasium.envs.mujoco.mujoco_rendering", "dm_control._render")
    return any(module.startswith(renderers) for module in modules)

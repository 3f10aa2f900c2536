"""Save a Gymnasium env mid-episode as plain data, where that is safe."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from torchrl_ext.plain_data import size_if_plain

# An env that holds more than this is carrying a dataset, which no checkpoint should repeat.
LARGEST_STATE_BYTES = 4 << 20
_STATELESS = (gymnasium.Space, gymnasium.Env, EnvSpec)
_MUJOCO_OBJECTS = ("model", "data", "mujoco_renderer")
# Rewards read positions that MuJoCo computed before the last integration step.
_MUJOCO_DERIVED = ("xpos", "xipos", "site_xpos")


def save(env: gymnasium.Env[Any, Any]) -> list[dict[str, Any]] | None:
    """The state of each wrapper and of the env, or None if any of them holds an opaque object."""
    states = []
    for layer in layers(env):
        if hasattr(type(layer), "state_dict"):
            state = {"own": layer.state_dict(), "random": layer.np_random}
        else:
            state = {"attributes": attributes_of(layer)}
            if _is_mujoco(layer):
                state["mujoco"] = _save_mujoco(layer)
            size = size_if_plain(state)
            if size is None or size > LARGEST_STATE_BYTES or has_views(state["attributes"]):
                return None
        states.append(copy.deepcopy(state))
    return states


def restore(env: gymnasium.Env[Any, Any], states: list[dict[str, Any]]) -> None:
    for layer, state in zip(layers(env), copy.deepcopy(states), strict=True):
        if "own" in state:
            layer.np_random = state["random"]
            layer.load_state_dict(state["own"])
            continue
        vars(layer).update(state["attributes"])
        if "mujoco" in state:
            _restore_mujoco(layer, state["mujoco"])


def layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from layers(env.env)


def attributes_of(layer: Any) -> dict[str, Any]:
    skipped = ("_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs")
    skipped_here = (*skipped, *_MUJOCO_OBJECTS) if _is_mujoco(layer) else skipped
    return {
        name: value
        for name, value in vars(layer).items()
        if not (name in skipped_here or isinstance(value, _STATELESS) or _is_code(value))
    }


def _is_code(value: Any) -> bool:
    """A closure can hide state. Those in Gymnasium's own wrappers hold only constants."""
    hides = inspect.isfunction(value) and value.__closure__
    return inspect.isroutine(value) and (not hides or value.__module__.startswith("gymnasium."))


def has_views(attributes: dict[Any, Any]) -> bool:
    """Arrays that share memory would come back as separate ones."""
    arrays = {id(v): v for v in attributes.values() if isinstance(v, np.ndarray)}.values()
    return any(np.may_share_memory(*pair) for pair in itertools.combinations(arrays, 2))


def _is_mujoco(layer: Any) -> bool:
    return any(base.__name__ == "MujocoEnv" for base in type(layer).__mro__)


def _save_mujoco(env: Any) -> dict[str, Any]:
    import mujoco

    parts = mujoco.mjtState.mjSTATE_INTEGRATION
    state = np.empty(mujoco.mj_stateSize(env.model, parts))
    mujoco.mj_getState(env.model, env.data, state, parts)
    return {"state": state, **{name: getattr(env.data, name) for name in _MUJOCO_DERIVED}}


def _restore_mujoco(env: Any, saved: dict[str, Any]) -> None:
    import mujoco

    mujoco.mj_setState(env.model, env.data, saved["state"], mujoco.mjtState.mjSTATE_INTEGRATION)
    for name in _MUJOCO_DERIVED:
        getattr(env.data, name)[:] = saved[name]

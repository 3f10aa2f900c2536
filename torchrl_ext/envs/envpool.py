"""EnvPool's batches of C++ envs as a simulator."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium import spaces

from torchrl_ext import registry
from torchrl_ext.envs.episodes import LIVES, TERMINATED, TRUNCATED
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.masks import MASK, without_mask
from torchrl_ext.envs.rendering import Picture, picture_of
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError, unknown

with registry.extra("envpool"):
    import envpool

# EnvPool's options that would falsify returns or batches, and the keys that do their job.
_REPLACED = {
    "episodic_life": "env.end_on_life_loss",
    "zero_discount_on_life_loss": "env.end_on_life_loss",
    "reward_clip": "env.clip_rewards",
    "batch_size": "env.num_envs",
    "seed": "seed",
    "env_seed": "seed",
}
_NO_LIMIT = np.iinfo(np.int32).max


def ids() -> list[str]:
    return envpool.list_all_envs()


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., Simulator]:
    if env_id not in ids():
        raise unknown("env.id", env_id, [*ids(), *registry.envs.names()])
    # EnvPool would report a termination on the last step as a truncation. `Episodes` does not.
    limit = {"max_episode_steps": max_steps + 1} if max_steps else {}
    return functools.partial(EnvPoolSimulator, env_id, **limit)


class EnvPoolSimulator(Simulator):
    """Resets each finished copy explicitly. Left alone, EnvPool would spend a step on that."""

    dialect: GymDialect

    def __init__(self, env_id: str, num_envs: int, **options: Any) -> None:
        self.copies = num_envs
        known = {*envpool.make_spec(env_id).config._fields, "from_pixels", "render_camera_id"}
        for name in options:
            if name in _REPLACED:
                raise UsageError(f"Set {_REPLACED[name]} instead of env.kwargs.{name}.")
            if name not in known | {"render_mode", "render_width", "render_height"}:
                raise unknown("argument in env.kwargs:", name, known - set(_REPLACED))
        self._make = functools.partial(_make_pool, env_id, num_envs=num_envs, **options)
        self._pool = self._make()
        self._seed: int | None = None
        limit = self._pool.config["max_episode_steps"]
        self.time_limit = limit if limit < _NO_LIMIT else None
        observed, acted = _mended(self._pool.observation_space), self._pool.action_space
        if self._pool.config["max_num_players"] > 1 or isinstance(acted, spaces.Dict):
            raise UsageError(f"env=envpool serves one player with one action, unlike {env_id}.")
        rest = without_mask(observed, acted)
        group = Group(observed if rest is None else rest, acted, masked=rest is not None)
        self.dialect = GymDialect([group])

    def seed(self, seed: int) -> None:
        self._seed = seed

    def reset(self, copies: Indices) -> Arrays:
        if self._seed is not None:  # A pool takes its seeds only as it is made.
            self._pool.close()
            seeds = [self.seed_of(self._seed, copy) >> 1 for copy in range(self.copies)]
            self._pool, self._seed = self._make(env_seed=seeds), None
        return self._observe(*self._pool.reset(copies.astype(np.int32)))

    def step(self, actions: Arrays) -> Arrays:
        decoded = np.asarray(self.dialect.actions.decode(actions))
        observations, reward, terminated, truncated, info = self._pool.step(decoded)
        arrays = self._observe(observations, info)
        arrays["reward",] = reward.astype(np.float32).reshape(-1, 1)
        arrays[TERMINATED], arrays[TRUNCATED] = terminated[:, None], truncated[:, None]
        return arrays

    def _observe(self, observations: Any, info: dict[str, Any]) -> Arrays:
        arrays = self.dialect.observations.encode_batch(observations)
        if self.dialect.group.masked:
            arrays[MASK,] = np.stack([self.dialect.masks(mask) for mask in observations[MASK]])
        if self.reports_lives and "lives" in info:
            arrays[LIVES] = info["lives"].astype(np.int64).reshape(-1, 1)
        return arrays

    def render(self) -> Picture:
        return picture_of(SimpleNamespace(render=lambda: self._pool.render()[0]))

    def close(self) -> None:
        self._pool.close()


def _make_pool(env_id: str, **options: Any) -> Any:
    pool = envpool.make_gymnasium(env_id, **options)
    with warnings.catch_warnings():  # It builds its spaces at their first use, with a warning.
        warnings.filterwarnings("ignore", ".*precision lowered")
        _ = pool.observation_space, pool.action_space
    return pool


def _mended(space: spaces.Space[Any]) -> spaces.Space[Any]:
    """EnvPool writes an absent lower bound as the smallest positive float."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(name, _mended(part)) for name, part in space.items()])
    if isinstance(space, spaces.Box) and space.dtype.kind == "f":
        limits = np.finfo(space.dtype)
        low = np.where(space.low == limits.tiny, -np.inf, space.low)
        high = np.where(space.high == limits.max, np.inf, space.high)
        return spaces.Box(low, high, space.shape, space.dtype.type)
    return space

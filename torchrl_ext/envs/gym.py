"""Gymnasium envs as a simulator."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import load_env_creator

from torchrl_ext import registry
from torchrl_ext.envs import gym_state
from torchrl_ext.envs.codec import Codec
from torchrl_ext.envs.episodes import LIVES, SUCCESS, TERMINATED, TRUNCATED, unreported_success
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.masks import MASK, MaskReader, without_mask
from torchrl_ext.envs.rendering import Picture, picture_of
from torchrl_ext.envs.scenarios import ResetOptions
from torchrl_ext.envs.simulator import Dialect, Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, choices
from torchrl_ext.envs.transforms import running_statistics
from torchrl_ext.errors import UsageError, missing_extra, unknown

_EXTRAS = {"gymnasium.envs.mujoco": "mujoco", "gymnasium.envs.box2d": "box2d"}


def ids() -> list[str]:
    return list(gymnasium.registry)


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., gymnasium.Env[Any, Any]]:
    module, _, name = env_id.rpartition(":")
    if module:
        registry.import_module(module)
    if name not in gymnasium.registry:
        error = unknown("env.id", name, [*ids(), *registry.envs.names()])
        others = ", ".join(f"env={suite}" for suite in registry.SUITES if suite != "gym")
        raise UsageError(f"{error} Other suites have their own ids: {others}.")
    spec = gymnasium.registry[name]

    def make(**kwargs: Any) -> gymnasium.Env[Any, Any]:
        try:
            creator: Any = spec.entry_point
            creator = load_env_creator(creator) if isinstance(creator, str) else creator
        except (gymnasium.error.DependencyNotInstalled, ImportError):
            for package, extra in _EXTRAS.items():
                if str(spec.entry_point).startswith(package):
                    raise missing_extra(name, extra) from None
            raise
        options: Any = {"max_episode_steps": max_steps, "disable_env_checker": True} | kwargs
        own = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
        if creator is not None:
            registry.check_arguments(creator, "env.kwargs", **spec.kwargs | own)
        return gymnasium.make(spec, **options)

    return make


class GymDialect(Dialect):
    name = "gym"

    def __init__(self, groups: list[Group]) -> None:
        super().__init__(groups)
        (self.group,) = groups
        self.observations = Codec(self.group.observation_space, ("observation",))
        self.actions = Codec(self.group.action_space, ("action",))
        self.masks = MaskReader(self.group.action_space)

    def read(self, observation: Any, action_mask: Any = None) -> Arrays:
        if action_mask is None and isinstance(observation, Mapping):
            action_mask = observation.get(MASK)
        if self.group.masked and action_mask is None:
            raise UsageError("This agent was trained with action masks: pass action_mask=.")
        return self.read_batch([observation], [action_mask])

    def read_batch(self, observations: Sequence[Any], masks: Sequence[Any]) -> Arrays:
        arrays = self.observations.encode(observations)
        if self.group.masked:
            arrays[MASK,] = np.stack([self.masks(mask) for mask in masks])
        return arrays

    def write(self, actions: Arrays, observation: Any) -> Any:
        return self.actions.decode(actions)[0]


class GymSimulator(Simulator):
    """Steps its copies in a plain loop, which has no autoreset mode to get wrong."""

    dialect: GymDialect

    def __init__(self, envs: Sequence[gymnasium.Env[Any, Any]]) -> None:
        self.envs, self.copies = envs, len(envs)
        self._seeds: list[int | None] = [None] * self.copies
        self._options = ResetOptions()
        env = envs[0]
        limited = (e for e in gym_state.layers(env) if isinstance(e, gymnasium.wrappers.TimeLimit))
        self.time_limit = min((layer._max_episode_steps for layer in limited), default=None)
        for name in ("observation_space", "action_space"):
            if getattr(env, name, None) is None:
                raise UsageError(f"The env has no {name}. Set it in __init__.")
        _refuse_running_statistics(env)

        observation_space = env.observation_space
        self._mask_of: Callable[[Any, Any, Any], Any] | None = None
        self._has_choices = bool(choices(env.action_space))
        if (rest := without_mask(observation_space, env.action_space)) is not None:
            observation_space = rest
            self._mask_of = lambda env, observation, info: observation[MASK]
        elif self._has_choices and env.has_wrapper_attr("action_masks"):
            self._mask_of = lambda env, observation, info: env.get_wrapper_attr("action_masks")()
        elif self._has_choices and MASK in _checked_reset(env, seed=0)[1]:
            self._mask_of = lambda env, observation, info: info.get(MASK)
        masked = self._mask_of is not None
        self.dialect = GymDialect([Group(observation_space, env.action_space, masked=masked)])

    def seed(self, seed: int) -> None:
        self._seeds = [self.seed_of(seed, index) for index in range(self.copies)]

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        self._options.hold(copies, scenarios)

    def reset(self, copies: Indices) -> Arrays:
        envs, results = [self.envs[index] for index in copies], []
        for index in copies:
            with self._options.of(index) as options:
                results.append(_checked_reset(self.envs[index], self._seeds[index], options))
            self._seeds[index] = None
        observations, infos = zip(*results, strict=True)
        return self._observe(envs, observations, infos)

    def step(self, actions: Arrays) -> Arrays:
        decoded = self.dialect.actions.decode(actions)
        results = [env.step(decoded[index]) for index, env in enumerate(self.envs)]
        try:
            observations, rewards, terminated, truncated, infos = zip(*results, strict=True)
            reward = np.array(rewards, np.float32).reshape(self.copies, 1)
            flags = np.array((terminated, truncated), bool).reshape(2, self.copies, 1)
            has_mask = MASK in infos[0]
        except (TypeError, ValueError):
            raise UsageError(
                "The env's step() must return (observation, reward, terminated, truncated, info), "
                f"with one number as the reward. It returned {results[0]!r:.200}"
            ) from None
        if has_mask and self._has_choices and self._mask_of is None:
            raise UsageError(f"The env returns info['{MASK}'] from step() but not from reset().")
        arrays = self._observe(self.envs, observations, infos, flags)
        arrays["reward",], arrays[TERMINATED], arrays[TRUNCATED] = reward, flags[0], flags[1]
        if self.reports_success:
            if any("is_success" not in infos[index] for index in np.flatnonzero(flags.any(0))):
                raise unreported_success()
            arrays[SUCCESS] = np.array([[bool(info.get("is_success"))] for info in infos])
        return arrays

    def _observe(
        self, envs: Sequence[Any], observations: Any, infos: Any, endings: Any = None
    ) -> Arrays:
        masks = list(map(self._mask_of, envs, observations, infos)) if self._mask_of else []
        for index, mask in enumerate(masks):
            if mask is None:
                if endings is None or not endings[:, index].any():
                    raise UsageError("The env gave no action mask, though its episode goes on.")
                masks[index] = np.ones(self.dialect.masks.size, bool)
        arrays = self.dialect.read_batch(observations, masks)
        if self.reports_lives and "lives" in infos[0]:
            arrays[LIVES] = np.array([[info["lives"]] for info in infos], np.int64)
        return arrays

    def render(self) -> Picture:
        return picture_of(self.envs[0])

    def state_dict(self) -> Any:
        states = [gym_state.save(env) for env in self.envs]
        return None if any(state is None for state in states) else states

    def load_state_dict(self, state: Any) -> None:
        for env, saved in zip(self.envs, state, strict=True):
            gym_state.restore(env, saved)
        self._seeds = [None] * self.copies

    def close(self) -> None:
        for env in self.envs:
            env.close()


def _refuse_running_statistics(env: gymnasium.Env[Any, Any]) -> None:
    for layer in gym_state.layers(env):
        if getattr(layer, "update_running_mean", False):
            raise running_statistics(f"The env's {type(layer).__name__} wrapper")


def _lacks_seed(reset: Callable[..., Any]) -> bool:
    try:
        registry.signature_of(reset).bind(seed=0, options=None)
    except TypeError:
        return True
    return False


def _checked_reset(
    env: gymnasium.Env[Any, Any], seed: int | None, options: dict[str, Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    try:
        result = env.reset(seed=seed) if options is None else env.reset(seed=seed, options=options)
    except TypeError:
        if any(_lacks_seed(layer.reset) for layer in gym_state.layers(env)):
            raise UsageError(
                "The env must define reset(self, *, seed=None, options=None)."
            ) from None
        raise
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
        raise UsageError(f"The env's reset() must return (observation, info), not {result!r:.200}")
    return result

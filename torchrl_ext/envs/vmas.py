"""VMAS scenarios as a simulator."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from torchrl_ext import registry
from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.object_state import ObjectState, Path, is_same
from torchrl_ext.envs.rendering import Picture
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.teams import Chosen, VmasDialect, form_groups
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.plain_data import size_if_plain
from torchrl_ext.seeding import RandomStream

with contextlib.redirect_stderr(io.StringIO()):  # The old `gym` that it imports prints a notice.
    import vmas
    from vmas.simulator.environment import Environment

Values = dict[Path, Any]
SCENARIOS = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]

# Scenarios have no limit of their own, and many never end.
_TIME_LIMIT = 100
# One reset of the whole batch costs about as much as this many resets of single copies.
_BATCH_RESET_FROM = 4
# In smaller batches, a tensor's first dimension may equal the number of copies by chance.
_SMALLEST_MERGED_BATCH = 16


def ids() -> list[str]:
    return SCENARIOS


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., Environment]:
    if env_id not in SCENARIOS:
        raise unknown("env.id", env_id, [*SCENARIOS, *registry.envs.names()])
    return factory_of(lambda: _load(env_id), max_steps)


def factory_of(scenario: Callable[[], Any], max_steps: int | None) -> Callable[..., Environment]:
    def make(num_envs: int, continuous_actions: bool = True, **kwargs: Any) -> Environment:
        kwargs.setdefault("max_steps", None if max_steps else _TIME_LIMIT)
        return _build(scenario(), num_envs, continuous_actions=continuous_actions, **kwargs)

    return make


def _load(name: str) -> Any:
    # `vmas.scenarios` is a list that hides the package of the same name.
    return registry.import_module("vmas.scenarios").load(f"{name}.py").Scenario()


def _build(scenario: Any, num_envs: int, **kwargs: Any) -> Environment:
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Scenario kwargs")
        try:
            # Unwrapped, it builds the world from the caller's random state, not from VMAS's own.
            env = Environment.__new__(Environment)
            Environment.__init__.__wrapped__(env, scenario, num_envs=num_envs, **kwargs)
            return env
        except UserWarning as unused:
            raise UsageError(f"env.kwargs: {str(unused).split('. This will')[0]}.") from None


class VmasSimulator(Simulator):
    """Drives the env below its public methods, which share one random state across the process."""

    def __init__(self, env: Environment, chosen: Chosen | None = None) -> None:
        self.env, self.copies, self.time_limit = env, env.num_envs, env.max_steps
        env.terminated_truncated, env.dict_spaces = True, False
        self._agents = [agent.name for agent in env.agents]
        observation_spaces = env.get_observation_space(self._observations())
        both = zip(observation_spaces, env.get_action_space(), strict=True)
        pairs = [(_to_gymnasium(observed), _to_gymnasium(acted)) for observed, acted in both]
        groups = form_groups(dict(zip(self._agents, pairs, strict=True)), chosen)
        self.dialect = VmasDialect(groups, agents=self._agents)
        self.seed(0)
        self._state = ObjectState([*env.world.entities, env.scenario])
        with self._random.active(), torch.no_grad():
            before, after = self._try_reset(0)
            # A joint, for one, moves in every copy when one copy is reset.
            self._resets_leak = any(
                self._has_rows(old) and not is_same(old[1:], after[path][1:])
                for path, old in before.items()
                if self._has_rows(after.get(path))
            )
            before, after = self._try_reset(None)
        self._paths = set(after)
        is_large = self.copies >= _SMALLEST_MERGED_BATCH
        self._merges = is_large and self._only_rows_differ(before, after)

    def _try_reset(self, copy: int | None) -> tuple[Values, Values]:
        """Steps first, because scenarios create some of their attributes only then."""
        random_action = Environment.get_random_action.__wrapped__
        for _ in range(2):
            self._step([random_action(self.env, agent) for agent in self.env.agents])
        before = self._state.snapshot()
        self.env.scenario.env_reset_world_at(copy)
        return before, self._state.read()

    def seed(self, seed: int) -> None:
        self._random = RandomStream(self.seed_of(seed, 0))

    def reset(self, copies: Indices) -> Arrays:
        with self._random.active(), torch.no_grad():
            if len(copies) == self.copies:
                self.env.scenario.env_reset_world_at(None)
            elif not (self._merges and len(copies) >= _BATCH_RESET_FROM and self._merge(copies)):
                self._reset_one_by_one(copies)
            self.env.steps[copies.tolist()] = 0
            arrays = self.dialect.read(self._observations())
        return {key: array[copies] for key, array in arrays.items()}

    def step(self, actions: Arrays) -> Arrays:
        listed = [action.to(self.env.device) for action in self.dialect.write(actions, [])]
        with self._random.active(), torch.no_grad():
            observations, rewards, terminated, truncated, _ = self._step(listed)
        arrays = self.dialect.read(observations)
        for group in self.groups:
            own = [rewards[self._agents.index(agent)].reshape(-1, 1) for agent in group.agents]
            arrays[group.key("reward")] = torch.stack(own, 1).float().numpy(force=True)
        arrays[TERMINATED] = terminated.bool().reshape(-1, 1).numpy(force=True)
        arrays[TRUNCATED] = truncated.reshape(-1, 1).numpy(force=True)
        return arrays

    def _step(self, actions: list[torch.Tensor]) -> Any:
        return Environment.step.__wrapped__(self.env, actions)

    def _observations(self) -> list[Any]:
        return [self.env.scenario.observation(agent) for agent in self.env.agents]

    def _has_rows(self, value: Any) -> bool:
        return torch.is_tensor(value) and value.shape[:1] == (self.copies,)

    def _only_rows_differ(self, before: Values, after: Values) -> bool:
        """Whether all that has changed lies in tensors with one row per copy."""
        return before.keys() == after.keys() and all(
            old.shape == new.shape
            if self._has_rows(old) and self._has_rows(new)
            else is_same(old, new)
            for old, new in ((before[path], after[path]) for path in before)
        )

    def _merge(self, copies: Indices) -> bool:
        """Reset the whole batch and put the other copies back. If that fails, put all back."""
        before = self._state.snapshot()
        self.env.scenario.env_reset_world_at(None)
        after = self._state.read()
        if merged := self._only_rows_differ(before, after):
            self._keep_others(copies, before, after)
        else:
            self._state.write({path: old for path, old in before.items() if path in after})
        return merged

    def _reset_one_by_one(self, copies: Indices) -> None:
        before = self._state.snapshot() if self._resets_leak else {}
        for index in copies.tolist():
            self.env.scenario.env_reset_world_at(index)
        if before:
            self._keep_others(copies, before, self._state.read())

    def _keep_others(self, copies: Indices, before: Values, after: Values) -> None:
        rows = torch.as_tensor(copies, device=self.env.device)
        for path, kept in before.items():
            fresh: Any = after.get(path)
            both = self._has_rows(kept) and self._has_rows(fresh)
            if both and kept.shape == fresh.shape and not torch.equal(kept, fresh):
                kept[rows] = fresh[rows].to(kept.dtype)
                self._state.write({path: kept})

    def render(self) -> Picture:
        from torchrl_ext.envs.vmas_canvas import draw  # Matplotlib is slow to import.

        return Picture(draw(self.env), 1 / self.env.world.dt)

    def state_dict(self) -> Any:
        values = self._state.snapshot()
        if values.keys() != self._paths or size_if_plain(values) is None:
            return None  # A new env would have no place for some of them.
        return {"values": values, "steps": self.env.steps.clone(), "random": self._random.state}

    def load_state_dict(self, state: Any) -> None:
        self._state.write(
            {
                path: value.to(self.env.device, copy=True) if torch.is_tensor(value) else value
                for path, value in state["values"].items()
            }
        )
        self.env.steps.copy_(state["steps"])
        self._random.state = state["random"]

    def close(self) -> None:
        if self.env.viewer is not None:
            self.env.viewer.close()


def _to_gymnasium(space: Any) -> spaces.Space[Any]:
    match type(space).__name__:
        case "Dict":
            return spaces.Dict({name: _to_gymnasium(part) for name, part in space.items()})
        case "Discrete":
            return spaces.Discrete(int(space.n))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
    return spaces.Box(space.low, space.high, space.shape, np.float32)

"""RLGym v2 envs, seen as parallel PettingZoo envs. This module does not need RLGym itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete, Space

from torchrl_ext import registry
from torchrl_ext.envs.game_simulator import GameSimulator
from torchrl_ext.envs.games import ParallelGame
from torchrl_ext.envs.roster import PettingZooDialect
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.teams import Chosen
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.seeding import RandomStream

# RLGym does not list the agents that may appear, and a mutator may draw the teams' sizes.
_RESETS_TO_MEET_AGENTS = 50


def ids() -> list[str]:
    return ["move_to_ball"]


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., Any]:
    if env_id not in ids():
        raise unknown("env.id", env_id, [*ids(), *registry.envs.names()])
    with registry.extra("rlgym"):
        from torchrl_ext.envs.rocket_league import make_move_to_ball
    return functools.partial(make_move_to_ball, seconds=None) if max_steps else make_move_to_ball


class RLGymDialect(PettingZooDialect):
    name = "rlgym"

    def write(self, actions: Arrays, observation: Any) -> Any:
        return _as_arrays(super().write(actions, observation))


class RLGymSimulator(GameSimulator):
    def __init__(self, envs: Sequence[Any], chosen: Chosen) -> None:
        spaces = _spaces_by_agent(envs[0])
        games = [ParallelGame(_Parallel(env, spaces)) for env in envs]
        super().__init__(games, chosen, wants_state=False, by_role=False)
        self.dialect = RLGymDialect(self.groups, **self.dialect.options)

    def set_scenario(self, copies: Any, scenarios: Any) -> None:
        raise UsageError("An RLGym env takes no scenario. Use a state mutator.")

    def state_dict(self) -> None:
        return None  # The physics lives in the transition engine.


class _Parallel:
    """The engine needs every car's action, so when one agent ends the others are truncated."""

    def __init__(self, env: Any, spaces: Mapping[Hashable, tuple[Space[Any], Space[Any]]]) -> None:
        self.unwrapped, self._spaces, self.possible_agents = env, spaces, list(spaces)
        self._random = RandomStream(0)

    def observation_space(self, agent: Hashable) -> Space[Any]:
        return self._spaces[agent][0]

    def action_space(self, agent: Hashable) -> Space[Any]:
        return self._spaces[agent][1]

    @property
    def agents(self) -> list[Hashable]:
        return self.unwrapped.agents

    def reset(self, seed: int | None) -> tuple[Any, ...]:
        if seed is not None:
            self._random = RandomStream(seed)
        with self._random.active():  # It takes no seed, and kickoffs use the global generators.
            return self.unwrapped.reset(), {}

    def step(self, actions: Mapping[Hashable, Any]) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated = self.unwrapped.step(_as_arrays(actions))
        if any(terminated.values()) or any(truncated.values()):
            truncated = dict.fromkeys(self.agents, True)
        return observations, rewards, terminated, truncated, {}

    def close(self) -> None:
        self.unwrapped.close()


def _as_arrays(actions: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """RLGym's parsers take a single choice as an array of one number."""
    return {
        agent: np.array([action]) if isinstance(action, int) else action
        for agent, action in actions.items()
    }


def _spaces_by_agent(env: Any) -> dict[Hashable, tuple[Space[Any], Space[Any]]]:
    spaces = {}
    with RandomStream(0).active():
        for _ in range(_RESETS_TO_MEET_AGENTS):
            for agent, observation in env.reset().items():
                if agent not in spaces:
                    observed = _observation_space(env.observation_space(agent), observation)
                    spaces[agent] = (observed, _action_space(env.action_space(agent)))
    return spaces


def _observation_space(declared: Any, observation: Any) -> Space[Any]:
    if isinstance(declared, Space):
        return declared
    if isinstance(observation, Mapping | tuple):
        raise UsageError(
            "An observation that is not one array needs a Gymnasium space from get_obs_space, "
            f"not {declared!r}."
        )
    return Box(-np.inf, np.inf, np.shape(observation), np.float32)


def _action_space(declared: Any) -> Space[Any]:
    match declared:
        case Space():
            return declared
        case ("discrete", int(size) | (np.integer() as size)) | int(size):
            return Discrete(size)
        case ("multi-discrete" | "multi_discrete", sizes) if np.ndim(sizes) == 1:
            return MultiDiscrete(sizes)
        case ("real" | "continuous", int(size)):
            return Box(-1, 1, (size,), np.float32)
    raise UsageError(
        f"The action parser's space is {declared!r}. It must be ('discrete', n), "
        "('multi-discrete', [n, ...]), ('continuous', n) or a Gymnasium space."
    )

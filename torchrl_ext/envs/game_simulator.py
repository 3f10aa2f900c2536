"""Copies of a PettingZoo env as a simulator."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Space

from torchrl_ext.envs.codec import Codec
from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.game_state import GameStates
from torchrl_ext.envs.games import Game, Moment
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.masks import MASK, without_mask
from torchrl_ext.envs.rendering import Picture, picture_of
from torchrl_ext.envs.roster import PettingZooDialect, Roster, is_wrapped
from torchrl_ext.envs.scenarios import ResetOptions
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, choices
from torchrl_ext.envs.teams import Chosen, form_groups
from torchrl_ext.errors import UsageError


class GameSimulator(Simulator):
    """An episode is over when no agent is left to act."""

    def __init__(
        self, games: Sequence[Game], chosen: Chosen, wants_state: bool, by_role: bool = True
    ) -> None:
        self.games, self.copies = games, len(games)
        self._seeds: list[int | None] = [None] * self.copies
        self._options = ResetOptions()
        first = games[0]
        env, start = first.env, first.reset(0)
        if not getattr(env, "possible_agents", None):
            raise UsageError("The env must list every agent that can appear in possible_agents.")
        ids = {str(agent): agent for agent in env.possible_agents}
        if len(ids) < len(env.possible_agents):
            raise UsageError(f"The env's possible_agents repeat a name: {env.possible_agents}")
        self._possible = frozenset(ids.values())
        if cycles := getattr(env.unwrapped, "max_cycles", None):
            self.time_limit = cycles * (len(ids) if first.acts == "in_turns" else 1)

        state_space = _state_space(env) if wants_state else None
        self._state: Codec | None = None
        if state_space is not None:
            codec = Codec(state_space, ("state",))
            self._state = None if first.acts == "in_turns" else codec
            for game in games:
                (game.blank_state,) = codec.decode(codec.zeros(1))

        self._rosters, wrapped = [], []
        spaces = {name: _spaces_of(env, agent) for name, agent in ids.items()}
        for group in form_groups(spaces, chosen, by_role):
            agents = [ids[name] for name in group.agents]
            group = replace(group, acts=first.acts, state_space=state_space)
            rest = without_mask(group.observation_space, group.action_space)
            if rest is None:
                group = replace(group, masked=_has_masks_in_info(group, agents, start))
            elif is_wrapped(rest):
                wrapped.append(group.name)
                group = replace(group, masked=True, observation_space=rest["observation"])
            else:
                group = replace(group, masked=True, observation_space=rest)
            self._rosters.append(Roster(group, agents, group.name in wrapped))
        self.dialect = PettingZooDialect([r.group for r in self._rosters], list(ids), wrapped)
        self._saved = GameStates(first)

    def seed(self, seed: int) -> None:
        self._seeds = [self.seed_of(seed, index) for index in range(self.copies)]

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        self._options.hold(copies, scenarios)

    def reset(self, copies: Indices) -> Arrays:
        moments = []
        for index in copies:
            with self._options.of(index) as self.games[index].options:
                moments.append(self.games[index].reset(self._seeds[index]))
            self._seeds[index] = None
        return self._observe(moments)

    def step(self, actions: Arrays) -> Arrays:
        by_copy: list[dict[Hashable, Any]] = [{} for _ in self.games]
        for roster in self._rosters:
            decoded = iter(roster.decode(actions))
            for own in by_copy:
                own.update(zip(roster.agents, decoded, strict=False))
        moments = [
            game.step({agent: own[agent] for agent in game.active})
            for game, own in zip(self.games, by_copy, strict=True)
        ]
        arrays = self._observe(moments)
        for roster in self._rosters:
            arrays |= roster.outcome(moments)
        is_over = np.array([[not moment.active] for moment in moments])
        was_cut = np.array([[not all(moment.ended.values())] for moment in moments])
        arrays[TERMINATED], arrays[TRUNCATED] = is_over & ~was_cut, is_over & was_cut
        return arrays

    def _observe(self, moments: Sequence[Moment]) -> Arrays:
        for moment in moments:
            if not self._possible.issuperset(moment.active):
                stranger = next(agent for agent in moment.active if agent not in self._possible)
                raise UsageError(f"The agent {stranger!r} is not among the env's possible_agents.")
        arrays = self._state.encode([moment.state for moment in moments]) if self._state else {}
        for roster in self._rosters:
            arrays |= roster.observe(moments)
        return arrays

    def render(self) -> Picture:
        return picture_of(self.games[0].env)

    def state_dict(self) -> Any:
        states = [self._saved.save(game) for game in self.games]
        return None if any(state is None for state in states) else states

    def load_state_dict(self, state: Any) -> None:
        for game, saved in zip(self.games, state, strict=True):
            game.reset(0)  # An env may build what it draws with only then.
            self._saved.restore(game, saved)
        self._seeds = [None] * self.copies

    def close(self) -> None:
        for game in self.games:
            game.env.close()


def _spaces_of(env: Any, agent: Hashable) -> tuple[Space[Any], Space[Any]]:
    found: list[Any] = []
    for name in ("observation_space", "action_space"):
        method = getattr(env, name)
        try:
            found.append(method(agent) if callable(method) else None)
        except AttributeError as error:
            if f"{name}s" not in str(error):  # The default method reads a dict of this name.
                raise
            found.append(None)
        if not isinstance(found[-1], Space):
            raise UsageError(f"The env needs a method {name}(agent) that gives a Gymnasium space.")
    return found[0], found[1]


def _state_space(env: Any) -> Space[Any] | None:
    if not callable(env.unwrapped.state):  # Some games keep their board under this name.
        return None
    try:
        state = env.state()
    except NotImplementedError:
        return None
    if state is None:
        return None
    if isinstance(declared := getattr(env, "state_space", None), Space):
        return declared
    if isinstance(state, Mapping):
        raise UsageError("The env's state() is a dict, so the env needs a state_space.")
    return Box(-np.inf, np.inf, np.shape(state), np.float32)


def _has_masks_in_info(group: Group, agents: Sequence[Hashable], start: Moment) -> bool:
    """A group of which nobody acts at the start is taken to be like those who do."""
    witnesses = [agent for agent in agents if agent in start.active] or start.active
    has_mask = any(MASK in (start.infos.get(agent) or ()) for agent in witnesses)
    return has_mask and bool(choices(group.action_space))

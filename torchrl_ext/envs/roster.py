"""Values by agent, of which some may be absent, as a group's arrays and back."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces as gym_spaces

from torchrl_ext.envs.codec import Codec
from torchrl_ext.envs.episodes import ACTIVE, AGENT_DONE, AGENT_TERMINATED
from torchrl_ext.envs.games import Moment
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.masks import MASK, MaskReader
from torchrl_ext.envs.simulator import Dialect
from torchrl_ext.envs.spaces import Arrays, choices
from torchrl_ext.errors import UsageError, unknown

# A copy's number, an agent, and their row among all the group's agents in all copies.
Seat = tuple[int, Hashable, int]


class Roster:
    """One group's agents, under the ids that the env uses for them, which need not be text.

    With `is_wrapped`, the env's observations are `{"observation": ..., "action_mask": ...}`.
    """

    def __init__(self, group: Group, agents: Sequence[Hashable], is_wrapped: bool) -> None:
        self.group, self.agents, self._is_wrapped = group, agents, is_wrapped
        self._observations = Codec(group.observation_space, group.key("observation"))
        self._actions = Codec(group.action_space, group.key("action"))
        self._masks = MaskReader(group.action_space)
        self._could_be_masked = not group.masked and bool(choices(group.action_space))
        self._states: Codec | None = None
        if group.takes_turns and group.state_space is not None:
            self._states = Codec(group.state_space, group.key("state"))

    def observe(self, moments: Sequence[Moment]) -> Arrays:
        seats: list[Seat] = []
        active: list[bool] = []
        values = []
        for index, moment in enumerate(moments):
            for agent in self.agents:
                is_active = agent in moment.active
                if is_active or agent in moment.ended:
                    if (value := moment.observations.get(agent)) is not None:
                        seats.append((index, agent, len(active)))
                        values.append(value)
                    elif is_active or not moment.ended[agent]:  # No value follows a termination.
                        why = "is to act" if is_active else "was truncated, and needs a last one"
                        raise UsageError(f"The env gave no observation to {agent}, which {why}.")
                active.append(is_active)
        bare = self._bare(values) if self._is_wrapped else values
        arrays = self._encode(self._observations, bare, seats, len(active))
        if self._states is not None:  # A loaded agent is given no state.
            states = [moments[i].state[agent] for i, agent, _ in seats if moments[i].state]
            arrays |= self._encode(self._states, states, seats, len(active))
        arrays[self.group.key(ACTIVE)] = np.array(active)[:, None]
        if self.group.masked:
            arrays[self.group.key(MASK)] = self._read_masks(moments, seats, values, active)
        elif self._could_be_masked:
            for index, agent, _ in seats:
                if MASK in (moments[index].infos.get(agent) or ()):
                    raise UsageError(
                        f"The env gives {agent} an info['{MASK}'] after step() but not reset()."
                    )
        shape = (len(moments), len(self.agents))
        return {key: array.reshape(shape + array.shape[1:]) for key, array in arrays.items()}

    def _encode(self, codec: Codec, values: list[Any], seats: list[Seat], rows: int) -> Arrays:
        """Rows without a value are zeros."""
        given = codec.encode(values) if values else {}
        if len(values) == rows:
            return given
        arrays = codec.zeros(rows)
        for key, array in given.items():
            arrays[key][[row for _, _, row in seats]] = array
        return arrays

    def _bare(self, values: list[Any]) -> list[Any]:
        try:
            return [value["observation"] for value in values]
        except (LookupError, TypeError):
            raise UsageError(
                f"Each observation of {self.group.name} must be a dict with 'observation' and "
                f"'{MASK}', as its space says."
            ) from None

    def _read_masks(
        self, moments: Sequence[Moment], seats: list[Seat], values: list[Any], active: list[bool]
    ) -> Any:
        masks = np.ones((len(active), self._masks.size), bool)
        for (index, agent, row), value in zip(seats, values, strict=True):
            mask = (moments[index].infos.get(agent) or {}).get(MASK)
            if isinstance(value, Mapping):
                mask = value.get(MASK, mask)
            if mask is not None:
                flags = self._masks(mask)
                if active[row] or flags.any():
                    masks[row] = flags
            elif active[row]:
                raise UsageError(
                    f"{agent} is to act, but has no action mask. An env gives it under '{MASK}' "
                    "in the observation or the info. agent.act takes action_mask={agent: mask}."
                )
        return masks

    def outcome(self, moments: Sequence[Moment]) -> Arrays:
        """Rewards and endings."""
        shape = (len(moments), len(self.agents), 1)
        rewards = [moment.rewards.get(agent, 0) for moment in moments for agent in self.agents]
        try:
            reward = np.array(rewards, np.float32).reshape(shape)
        except (TypeError, ValueError):
            reward = self._mixed_rewards(rewards).reshape(shape)
        done, terminated = np.zeros(shape, bool), np.zeros(shape, bool)
        for index, moment in enumerate(moments):
            for position, agent in enumerate(self.agents) if moment.ended else ():
                if agent in moment.ended:
                    done[index, position], terminated[index, position] = True, moment.ended[agent]
        key = self.group.key
        return {key("reward"): reward, key(AGENT_DONE): done, key(AGENT_TERMINATED): terminated}

    def _mixed_rewards(self, rewards: list[Any]) -> Any:
        """Arrays of one number, beside the plain zeros of absent agents."""
        try:
            return np.array([np.asarray(reward).item() for reward in rewards], np.float32)
        except (TypeError, ValueError):
            raise UsageError(
                f"Each reward of {self.group.name} must be one number, but they are "
                f"{rewards[: len(self.agents)]!r:.200}"
            ) from None

    def decode(self, actions: Arrays) -> Sequence[Any]:
        """The env's own actions, of every agent in one copy after another."""
        keys = self._actions.keys
        return self._actions.decode(
            {k: actions[k].reshape(-1, *actions[k].shape[2:]) for k in keys}
        )


def is_wrapped(space: gym_spaces.Space[Any]) -> bool:
    """Whether all that is left of a Dict, without its mask, is one `observation`."""
    return isinstance(space, gym_spaces.Dict) and list(space) == ["observation"]


class PettingZooDialect(Dialect):
    """`{agent: observation}` in and `{agent: action}` out, for whichever agents are to act."""

    name = "pettingzoo"

    def __init__(self, groups: list[Group], agents: list[str], wrapped: list[str]) -> None:
        super().__init__(groups, agents=agents, wrapped=wrapped)
        self._rosters = [Roster(group, group.agents, group.name in wrapped) for group in groups]

    def read(self, observation: Any, action_mask: Any = None) -> Arrays:
        observations = self._by_name(observation, "observation")
        masks = {} if action_mask is None else self._by_name(action_mask, "mask")
        infos = {agent: {MASK: mask} for agent, mask in masks.items()}
        moments = [Moment(list(observations), observations, infos)]
        arrays: Arrays = {}
        for roster in self._rosters:
            arrays |= roster.observe(moments)
        return arrays

    def _by_name(self, values: Any, what: str) -> dict[Hashable, Any]:
        agents = self.options["agents"]
        if not isinstance(values, Mapping) or (MASK in values and MASK not in agents):
            raise UsageError(f"Give each {what} under its agent's name: {{{agents[0]!r}: {what}}}")
        for agent in values:
            if str(agent) not in agents:
                raise unknown("agent", agent, agents)
        return {str(agent): value for agent, value in values.items() if value is not None}

    def write(self, actions: Arrays, observation: Any) -> Any:
        by_name: dict[Hashable, Any] = {}
        for roster in self._rosters:
            by_name.update(zip(roster.agents, roster.decode(actions), strict=True))
        return {
            agent: by_name[str(agent)]
            for agent, value in observation.items()
            if value is not None and str(agent) in by_name
        }

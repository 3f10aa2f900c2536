"""Named agents, sorted into groups, and the dialect of suites that address them one by one."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space

from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.simulator import Dialect
from torchrl_ext.envs.spaces import Arrays, array_dtype, leaves, shape_of
from torchrl_ext.errors import UsageError, unknown

Spaces = Mapping[str, tuple[Space[Any], Space[Any]]]
Chosen = Mapping[str, Sequence[str]]
"""`env.groups`: the agents of each group, by their names or by glob patterns."""

# A group's data lies beside these at the root of a TensorDict.
_ROOT_KEYS = frozenset(
    "action action_mask collector done episode_length episode_return is_init life_lost lives "  # noqa: SIM905
    "memory next observation policy reward state step_count terminated truncated".split()
)


def role_of(agent: str) -> str:
    """An agent's name without its final number."""
    return re.sub(r"[\W_]*\d+$", "", agent) or "agent"


def form_groups(spaces: Spaces, chosen: Chosen | None = None, by_role: bool = True) -> list[Group]:
    """The `chosen` groups, or else those of agents with the same spaces and, `by_role`, role."""
    members = _resolve(spaces, chosen) if chosen else _alike(spaces, by_role)
    return [Group(*spaces[agents[0]], name, tuple(agents)) for name, agents in members.items()]


def _alike(spaces: Spaces, by_role: bool) -> dict[str, list[str]]:
    def kind(agent: str) -> tuple[Any, ...]:
        return by_role and role_of(agent), spaces[agent]

    teams: list[list[str]] = []
    for agent in spaces:
        if team := next((team for team in teams if kind(team[0]) == kind(agent)), None):
            team.append(agent)
        else:
            teams.append([agent])
    if len(teams) == 1:
        return {"agents": teams[0]}
    roles = [role_of(team[0]) for team in teams]
    named: dict[str, list[str]] = {}
    for role, team in zip(roles, teams, strict=True):
        name = re.sub(r"\W", "_", role if roles.count(role) == 1 else team[0])
        while name in _ROOT_KEYS or name in named:
            name += "_group"
        named[name] = team
    return named


def _resolve(spaces: Spaces, chosen: Chosen) -> dict[str, list[str]]:
    group_of: dict[str, str] = {}
    for name, patterns in chosen.items():
        if name in _ROOT_KEYS:
            raise UsageError(
                f"env.groups cannot name a group '{name}': the env's data has that key."
            )
        if not re.fullmatch(r"[^\W\d_]\w*", str(name)):
            raise UsageError(f"env.groups: '{name}' must be a letter, then letters, digits or _.")
        if isinstance(patterns, str) or not patterns:
            raise UsageError(f"env.groups.{name} must list at least one agent.")
        for pattern in map(str, patterns):
            found = [pattern] if pattern in spaces else fnmatch.filter(spaces, pattern)
            if not found:
                raise unknown(f"agent in env.groups.{name}:", pattern, spaces)
            for agent in found:
                if group_of.setdefault(agent, name) != name:
                    raise UsageError(
                        f"env.groups puts {agent} in both {group_of[agent]} and {name}."
                    )
    if left_out := [agent for agent in spaces if agent not in group_of]:
        raise UsageError(f"env.groups puts {', '.join(left_out)} in no group.")
    members = {name: [agent for agent in spaces if group_of[agent] == name] for name in chosen}
    for name, (first, *others) in members.items():
        for agent in others:
            for what, one, other in zip(
                ("observation", "action"), spaces[first], spaces[agent], strict=True
            ):
                if one != other:
                    raise UsageError(
                        f"env.groups.{name} holds unlike agents: the {what} space of {first} is "
                        f"{one}, and that of {agent} is {other}."
                    )
    return members


class VmasDialect(Dialect):
    """A list with one batched tensor per agent, or a dict of them by the agents' names.

    Agents outside `groups` get None in a list, and no entry in a dict.
    """

    name = "vmas"

    def read(self, observation: Any, action_mask: Any = None) -> Arrays:
        agents = self.options["agents"]
        if not isinstance(observation, Mapping) and len(observation) == len(agents):
            observation = dict(zip(agents, observation, strict=True))
        served = {agent for group in self.groups for agent in group.agents}
        if not (isinstance(observation, Mapping) and served <= observation.keys()):
            raise UsageError(f"Give one observation for each of {', '.join(agents)}.")
        arrays: Arrays = {}
        for group in self.groups:
            for path, leaf in leaves(group.observation_space):
                parts = [observation[agent] for agent in group.agents]
                for index in path:
                    parts = [part[index] for part in parts]
                stacked = torch.stack([torch.as_tensor(part) for part in parts], 1)
                if stacked.shape[2:] != shape_of(leaf):
                    raise UsageError(
                        f"Each observation of {group.name} must have shape (num_envs, "
                        f"{', '.join(map(str, shape_of(leaf)))}), not {tuple(parts[0].shape)}."
                    )
                array = stacked.numpy(force=True).astype(array_dtype(leaf), copy=False)
                arrays[group.key("observation", *path)] = array
        return arrays

    def write(self, actions: Arrays, observation: Any) -> Any:
        by_name = {
            agent: torch.tensor(np.ascontiguousarray(actions[group.key("action")][:, position]))
            for group in self.groups
            for position, agent in enumerate(group.agents)
        }
        agents = self.options["agents"]
        if isinstance(observation, Mapping):
            return {agent: by_name[agent] for agent in agents if agent in by_name}
        return [by_name.get(agent) for agent in agents]

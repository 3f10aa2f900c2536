"""Named agents, sorted into groups, and the dialect of suites that address them one by one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Space

from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.simulator import Dialect
from torchrl_ext.envs.spaces import Arrays, array_dtype, leaves, shape_of
from torchrl_ext.errors import UsageError


def form_groups(spaces: Mapping[str, tuple[Space[Any], Space[Any]]]) -> list[Group]:
    """Group the agents that share their spaces and, apart from a final number, their name."""
    members: list[tuple[str, tuple[Space[Any], Space[Any]], list[str]]] = []
    for agent, own in spaces.items():
        role = re.sub(r"[\W_]*\d+$", "", agent) or "agent"
        names = next((names for r, s, names in members if (r, s) == (role, own)), None)
        if names is None:
            members.append((role, own, [agent]))
        else:
            names.append(agent)
    roles = [role for role, _, _ in members]

    def name(role: str, first_agent: str) -> str:
        if len(members) == 1:
            return "agents"
        return re.sub(r"\W", "_", role if roles.count(role) == 1 else first_agent)

    return [Group(*own, name(role, agents[0]), tuple(agents)) for role, own, agents in members]


class VmasDialect(Dialect):
    """A list with one batched tensor per agent, or a dict of them by the agents' names."""

    name = "vmas"

    def read(self, observation: Any, action_mask: Any = None) -> Arrays:
        agents = self.options["agents"]
        if len(observation) != len(agents):
            raise UsageError(f"Give one observation for each of {', '.join(agents)}.")
        if not isinstance(observation, Mapping):
            observation = dict(zip(agents, observation, strict=True))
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
        ordered = {agent: by_name[agent] for agent in self.options["agents"]}
        return ordered if isinstance(observation, Mapping) else list(ordered.values())

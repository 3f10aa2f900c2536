"""Agent groups, and the one place that knows where their data lies in a TensorDict."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from gymnasium.spaces import Space
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import EnvBase, TransformedEnv

from torchrl_ext.envs import spaces
from torchrl_ext.envs.spaces import Key, Leaf


@dataclass(frozen=True, eq=False)
class Group:
    """Agents with the same spaces, which one actor serves.

    A single-agent env has one group with no `agents`: its keys lie at the root and its tensors
    have no agent dimension. Otherwise they lie under `name`, with the agents after the batch.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    name: str = "agent"
    agents: tuple[str, ...] = ()
    masked: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.agents),) if self.agents else ()

    def key(self, *names: str) -> Key:
        return (self.name, *names) if self.agents else names

    @property
    def observations(self) -> dict[Key, Leaf]:
        """The observation's arrays, by their keys in a view."""
        return spaces.keyed_leaves(self.observation_space, ("observation",))

    @property
    def actions(self) -> dict[Key, Leaf]:
        return spaces.keyed_leaves(self.action_space, ("action",))

    @property
    def observed_keys(self) -> list[Key]:
        """What an actor may see, by its keys in a view."""
        return [*self.observations, *([("action_mask",)] if self.masked else [])]

    def view(self, rollout: TensorDictBase) -> TensorDictBase:
        """This group's transitions under the keys that TorchRL's losses read by default.

        `action` is the actor's own output, not the env's. Done flags have the reward's shape.
        No tensor is copied.
        """
        view = TensorDict(batch_size=rollout.batch_size)
        for key in self.observed_keys:
            view[key] = rollout[self.key(*key)]
            view["next", *key] = rollout["next", *self.key(*key)]
        view.update(rollout[self.key("policy")].to_dict())
        reward = view["next", "reward"] = rollout["next", *self.key("reward")]
        for flag in ("done", "terminated"):
            view["next", flag] = self.per_agent(rollout["next", flag]).expand_as(reward)
        view["is_init"] = self.per_agent(rollout["is_init"]).expand_as(reward)
        if (memory := rollout.get(self.key("memory"), None)) is not None:
            view["memory"] = memory
            view["next", "memory"] = rollout["next", *self.key("memory")]
        return view

    def per_agent(self, shared: torch.Tensor) -> torch.Tensor:
        """Give a value that the agents share an agent dimension."""
        if not self.agents:
            return shared
        return shared.unsqueeze(-2).expand(*shared.shape[:-1], *self.shape, -1)

    def describe(self) -> dict[str, Any]:
        return {
            "observation_space": spaces.describe(self.observation_space),
            "action_space": spaces.describe(self.action_space),
            "name": self.name,
            "agents": self.agents,
            "masked": self.masked,
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Group:
        fields = dict(description)
        for name in ("observation_space", "action_space"):
            fields[name] = spaces.rebuild(fields[name])
        return cls(**fields)


def groups_of(env: EnvBase, device: torch.device | str = "cpu") -> list[Group]:
    """The groups as a policy on `device` meets them: after the env's transforms."""
    groups = [replace(group, device=torch.device(device)) for group in env.simulator.groups]
    if not isinstance(env, TransformedEnv):
        return groups

    def transformed(group: Group) -> Group:
        dims = 1 + len(group.shape)
        return replace(
            group,
            observation_space=spaces.from_spec(
                env.observation_spec[group.key("observation")], dims
            ),
            action_space=spaces.from_spec(env.full_action_spec[group.key("action")], dims),
        )

    return [transformed(group) for group in groups]

"""Agent groups, and the one place that knows where their data lies in a TensorDict."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch
from gymnasium.spaces import Space
from tensordict import TensorDict, TensorDictBase
from torchrl.envs import EnvBase, TransformedEnv

from torchrl_ext.envs import spaces
from torchrl_ext.envs.spaces import Key, Leaf

MASK = ("collector", "mask")  # TorchRL's losses leave out a view's rows where this is false.


@dataclass(frozen=True, eq=False)
class Group:
    """Agents with the same spaces, which one actor serves.

    A single-agent env has one group with no `agents`: its keys lie at the root and its tensors
    have no agent dimension. Otherwise they lie under `name`, with the agents after the batch.
    `state_space` is that of the env's global state, which only critics and mixers see.
    """

    observation_space: Space[Any]
    action_space: Space[Any]
    name: str = "agent"
    agents: tuple[str, ...] = ()
    masked: bool = False
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    acts: Literal["always", "while_present", "in_turns"] = "always"
    state_space: Space[Any] | None = None

    @property
    def may_be_inactive(self) -> bool:
        return self.acts != "always"

    @property
    def takes_turns(self) -> bool:
        return self.acts == "in_turns"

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
    def states(self) -> dict[Key, Leaf]:
        return {} if self.state_space is None else spaces.keyed_leaves(self.state_space, ("state",))

    def state_key(self, *names: str) -> Key:
        """Agents that take turns each keep the state of their own move. Others share one."""
        return self.key(*names) if self.takes_turns else names

    @property
    def observed_keys(self) -> list[Key]:
        """What an actor may see, by its keys in a view."""
        flags = {"action_mask": self.masked, "active": self.may_be_inactive}
        return [*self.observations, *((name,) for name, is_given in flags.items() if is_given)]

    def view(self, rollout: TensorDictBase) -> TensorDictBase:
        """This group's transitions under the keys that TorchRL's losses read by default.

        `action` is the actor's own output, not the env's. Done flags have the reward's shape.
        No tensor is copied.
        """
        view = TensorDict(batch_size=rollout.batch_size)
        sources = {key: self.key(*key) for key in self.observed_keys}
        for key, source in (sources | {key: self.state_key(*key) for key in self.states}).items():
            view[key] = rollout[source]
            view["next", *key] = rollout["next", *source]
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
            "acts": self.acts,
            "state_space": None if self.state_space is None else spaces.describe(self.state_space),
        }

    @classmethod
    def rebuild(cls, description: dict[str, Any]) -> Group:
        fields = dict(description)
        for name, space in description.items():
            if name.endswith("_space") and space is not None:
                fields[name] = spaces.rebuild(space)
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

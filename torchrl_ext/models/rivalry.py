"""Games in which the learner plays one side, and a rival the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key
from torchrl_ext.envs.teams import role_of
from torchrl_ext.errors import UsageError
from torchrl_ext.models.encoders import is_team_model
from torchrl_ext.models.policy import Controller, Policy

LEARNS = ("policy", "learns")
OUTCOMES = ("win_rate", "draw_rate", "loss_rate")
_SEAT = ("seat",)
_ALL_SIDES = -1


class Rivalry(Controller):
    """At each episode's start the learner draws a side, or with chance `latest_share` takes all.

    Sides are the agents' roles, such as `blue` and `orange`, or else their groups, or else the
    agents themselves. With no `rival`, the others choose uniformly among the legal actions.
    """

    sides: Tensor

    def __init__(self, policy: Policy, rival: Policy | None, latest_share: float = 0) -> None:
        super().__init__()
        self.policy, self.rival, self._latest_share = policy, rival, latest_share
        self.groups = policy.groups
        sides = _sides(self.groups)
        _refuse_shared_sight(policy, sides)
        self._side_count = max(sides) + 1
        self.register_buffer("sides", torch.tensor(sides, device=self.device), persistent=False)
        self.memory_shapes = policy.memory_shapes | {_SEAT: (1,)}
        self.in_keys = list(dict.fromkeys([*policy.in_keys, _SEAT, ("is_init",)]))
        recorded = [group.key(*LEARNS) for group in self.groups]
        self.out_keys = [*policy.out_keys, *recorded, ("next", *_SEAT)]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        theirs = self._rivals_choices(tensordict)
        self.policy(tensordict)
        kept = tensordict.get(_SEAT)
        drawn = (torch.rand_like(kept) * self._side_count).floor()
        drawn = torch.where(torch.rand_like(kept) < self._latest_share, _ALL_SIDES, drawn)
        seat = torch.where(tensordict.get("is_init"), drawn, kept)
        tensordict.set(("next", *_SEAT), seat)
        flags = (seat == _ALL_SIDES) | (seat == self.sides)
        sizes = [len(group.agents) for group in self.groups]
        for group, learns, own in zip(self.groups, flags.split(sizes, -1), theirs, strict=True):
            tensordict.set(group.key(*LEARNS), learns.unsqueeze(-1))
            for key, value in own.items():
                mine = tensordict.get(key)
                tensordict.set(key, torch.where(expand_as_right(learns, mine), mine, value))
        return tensordict

    def _rivals_choices(self, tensordict: TensorDictBase) -> list[dict[Key, Tensor]]:
        """Each group's actions, what its actor recorded of them, and its next memory."""
        if self.rival is None:
            choices = []
            for actor in self.policy.actors:
                group, layout = actor.group, actor.actions
                like = torch.zeros(len(tensordict), *group.shape, layout.size, device=self.device)
                action = layout.uniform(like, tensordict.get(group.key("action_mask"), None))
                choices.append({group.key(*k): v for k, v in layout.to_env(action).items()})
            return choices
        played = self.rival(tensordict.select(*self.rival.in_keys))
        keys = self.rival.out_keys
        return [
            {key: played.get(key) for key in keys if key[key[0] == "next"] == group.name}
            for group in self.groups
        ]


def _sides(groups: Sequence[Group]) -> list[int]:
    agents = [agent for group in groups for agent in group.agents]
    if len(agents) < 2:
        raise UsageError("Self-play needs an env with at least two agents that learn.")
    by_group = [group.name for group in groups for _ in group.agents]
    names = next(n for n in (list(map(role_of, agents)), by_group, agents) if len(set(n)) > 1)
    return [sorted(set(names)).index(name) for name in names]


def _refuse_shared_sight(policy: Policy, sides: Sequence[int]) -> None:
    remaining = iter(sides)
    for actor in policy.actors:
        name, own = actor.model["id"], {next(remaining) for _ in actor.group.agents}
        if len(own) > 1 and is_team_model(name):
            raise UsageError(
                f"With model {name}, an agent would see its opponents' observations. "
                "Give each side a group of its own with env.groups."
            )


def outcomes(learns: NDArray[np.bool_], returns: NDArray[Any]) -> dict[str, int]:
    """Counts over the games `[games, agents]` that had a rival, by the sides' mean returns."""
    contested = ~learns.all(1)
    learns, returns = learns[contested], returns[contested]
    lead = returns.mean(1, where=learns) - returns.mean(1, where=~learns)
    return {
        name: int((np.sign(lead) == sign).sum())
        for name, sign in zip(OUTCOMES, (1, 0, -1), strict=True)
    }

"""What a team's teachers cannot decide alone."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor, nn

from torchrl_ext.errors import UsageError
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.parts import Part

ByGroup = Mapping[str, Tensor]


class Coach(Part, nn.Module):
    """Its methods get each group's sensors and values by its name, shaped `[copies, agents, ...]`.

    `team_share` of each agent's reward is replaced by the mean reward of all agents.
    """

    def __init__(self, team_share: float = 0.0) -> None:
        super().__init__()
        if not (isinstance(team_share, int | float) and 0 <= team_share <= 1):
            raise UsageError(f"team_share must be a number from 0 to 1, not {team_share!r}.")
        self.team_share = team_share

    def reward(self, sensors: Mapping[str, Sensors], rewards: ByGroup) -> ByGroup | Tensor:
        """Each group's rewards, or one bonus for each copy that all of its agents get."""
        return rewards

    def success(self, sensors: Mapping[str, Sensors]) -> Tensor | None:
        """For each copy, in place of "every agent has succeeded". It ends the episode."""
        return None

    def termination(self, sensors: Mapping[str, Sensors]) -> Tensor | None:
        """For each copy, in place of "some agent has failed"."""
        return None

    def transform_actions(self, sensors: Mapping[str, Sensors], actions: ByGroup) -> ByGroup:
        """The joint action that reaches the env."""
        return actions

    def forward(
        self, sensors: Mapping[str, Sensors], seen: Mapping[str, TensorDictBase]
    ) -> tuple[ByGroup, Tensor, Tensor]:
        """The agents' rewards, and for each copy whether it has succeeded and whether it ends."""

        def of_all(name: str, absent: bool) -> Tensor:
            parts = []
            for group, own in seen.items():
                value, active = own[name], sensors[group].get("active")
                parts.append(value if active is None else value.where(active[..., 0], absent))
            return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

        success, finished = of_all("success", absent=True), of_all("finished", absent=True)
        failure = of_all("failure", absent=False)
        if success.ndim > 1:
            success, finished, failure = success.all(1), finished.all(1), failure.any(1)
        copies = Memory(failure)
        if (own := self.success(sensors)) is not None:
            success = finished = copies.rows(own, "success", single=True).bool()
        if (own := self.termination(sensors)) is not None:
            failure = copies.rows(own, "termination", single=True).bool()

        rewards = {group: own["reward"] for group, own in seen.items()}
        if self.team_share:
            present = [s.get("active", torch.ones_like(rewards[g])) for g, s in sensors.items()]
            count = torch.cat([each.flatten(1) for each in present], 1).sum(1).clamp_min(1)
            mean = (of_all("reward", False).sum(1) / count).unsqueeze(1)
            rewards = {group: own.lerp(mean, self.team_share) for group, own in rewards.items()}
        given = self.reward(sensors, rewards)
        if isinstance(given, Mapping):
            for group, own in rewards.items():
                rewards[group] = Memory(own).rows(given.get(group), f"{group}'s reward", True)
        else:
            bonus = copies.rows(given, "The bonus", single=True)
            rewards = {group: own + expand_as_right(bonus, own) for group, own in rewards.items()}
        return rewards, success & ~failure, finished | failure

"""LinUCB's estimates (Li et al., 2010)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import choice_sizes, shape_of
from torchrl_ext.errors import UsageError
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.actors import Actor

_MOST_ENTRIES = 10**8


class LinUCBActor(Actor):
    """A ridge regression of the reward for each arm, with an intercept.

    Exploring takes the arm whose estimate is highest after adding `alpha` standard errors.
    """

    inverse: Tensor
    moment: Tensor

    def __init__(
        self, group: Group, model: Mapping[str, Any], alpha: float = 1.0, ridge: float = 1.0
    ) -> None:
        super().__init__(group, model, alpha=alpha, ridge=ridge)
        self.actions, self.alpha = ActionLayout.one_choice(group), alpha
        leaves = group.observations.values()
        if group.agents or any(choice_sizes(leaf) is not None for leaf in leaves):
            raise UsageError("LinUCB needs one agent, whose observations are Box spaces.")
        arms, size = self.actions.logits, 1 + sum(math.prod(shape_of(leaf)) for leaf in leaves)
        if arms * size**2 > _MOST_ENTRIES:
            raise UsageError(
                f"LinUCB cannot hold a matrix of {size:,} × {size:,} for each of {arms:,} arms. "
                "Use fewer features, or strategy=epsilon_greedy."
            )
        # In float32, thousands of small corrections would leave it no longer positive definite.
        identity = torch.eye(size, dtype=torch.float64)
        self.register_buffer("inverse", identity.repeat(arms, 1, 1) / ridge)
        self.register_buffer("moment", identity.new_zeros(arms, size))
        self.to(group.device)

    @property
    def in_keys(self) -> list[Any]:
        return list(self.group.observed_keys)

    @property
    def memory_shape(self) -> None:
        return None

    def _features(self, view: TensorDictBase) -> Tensor:
        parts = [view[key].reshape(len(view), -1).double() for key in self.group.observations]
        return torch.cat([*parts, torch.ones_like(parts[0][:, :1])], 1)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        features = self._features(view)
        solved = features @ self.inverse
        scores = (solved * self.moment[:, None]).sum(-1).T
        if self.is_exploring:
            scores = scores + self.alpha * (solved * features).sum(-1).T.clamp_min(0).sqrt()
        if (mask := view.get("action_mask", None)) is not None:
            scores = torch.where(mask, scores, -torch.inf)
        return view.set("action", scores.argmax(-1, keepdim=True))

    def observe(self, view: TensorDictBase) -> None:
        """Add each row's reward to its arm's regression, by Woodbury's identity."""
        chosen = self.actions.features(view["action"]).T.unsqueeze(-1)
        rows = chosen * self._features(view)
        solved = rows @ self.inverse
        gram = solved @ rows.mT + torch.eye(len(view), device=rows.device)
        self.inverse -= solved.mT @ torch.linalg.solve_ex(gram, solved).result
        self.moment += (rows * view["next", "reward"]).sum(1)

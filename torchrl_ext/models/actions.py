"""Any action space as one flat vector, and the way back to the env's actions."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
import torch
from gymnasium.spaces import Box
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.distributions import Normal

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, array_dtype, choice_sizes, choices, shape_of
from torchrl_ext.errors import UsageError
from torchrl_ext.models.distributions import ActionDistribution

# Envs write bounds like float32's largest value to mean that there is none.
_NO_BOUND = 1e15
# Finite, so that an illegal choice adds exactly zero to the entropy and its gradient.
ILLEGAL_LOGIT = -1e9


class ActionLayout(nn.Module):
    """An actor's action holds the index of each choice, then each continuous value.

    It is int64 if there are only choices. With `scale`, -1 and 1 stand for a value's bounds.
    """

    slots: Tensor
    is_real: Tensor
    low: Tensor
    high: Tensor
    center: Tensor
    radius: Tensor

    def __init__(self, group: Group, scale: bool = True) -> None:
        super().__init__()
        self.leaves = group.actions
        self.sizes = choices(group.action_space)
        boxes = [
            leaf
            for leaf in self.leaves.values()
            if isinstance(leaf, Box) and choice_sizes(leaf) is None
        ]
        low, high = (
            torch.tensor(np.concatenate([[], *(np.ravel(getattr(box, side)) for box in boxes)]))
            for side in ("low", "high")
        )
        self.continuous, self.logits = len(low), sum(self.sizes)
        bounded = (low > -_NO_BOUND) & (high < _NO_BOUND)
        self.is_bounded = bool(bounded.all())
        # Rounding gives an integer range's ends only half a step each, unless it is widened.
        whole = [np.full(box.low.size, box.dtype.kind in "iu") for box in boxes]
        margin = torch.tensor(np.concatenate([[], *whole])) / 2

        sizes = torch.tensor(self.sizes, dtype=torch.int64).unsqueeze(1)
        values = torch.arange(max(self.sizes, default=0))
        buffers = {
            "slots": (sizes.cumsum(0) - sizes + values.minimum(sizes - 1)).flatten(),
            "is_real": values < sizes,
            "low": low.float(),
            "high": high.float(),
            "center": torch.where(bounded & scale, (low + high) / 2, 0).float(),
            "radius": torch.where(bounded & scale, (high - low) / 2 + margin, 1).float(),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    @classmethod
    def bounded(cls, group: Group) -> ActionLayout:
        """The layout of actions that are all continuous and bounded, or an error."""
        layout = cls(group)
        if layout.sizes or not layout.is_bounded:
            raise _unserved(group, "continuous actions with finite bounds")
        return layout

    @classmethod
    def one_choice(cls, group: Group) -> ActionLayout:
        layout = cls(group)
        if len(layout.sizes) != 1 or layout.continuous:
            raise _unserved(group, "a single Discrete action")
        return layout

    @property
    def size(self) -> int:
        return len(self.sizes) + self.continuous

    def per_choice(self, scores: Tensor, mask: Tensor | None) -> Tensor:
        """`[..., logits]` as `[..., choices, values]`, with illegal and padded values ruled out."""
        if mask is not None:
            scores = torch.where(mask, scores, ILLEGAL_LOGIT)
        if len(set(self.sizes)) == 1:
            return scores.unflatten(-1, (len(self.sizes), -1))
        padded = scores.index_select(-1, self.slots).unflatten(-1, (len(self.sizes), -1))
        return torch.where(self.is_real, padded, 2 * ILLEGAL_LOGIT)

    def distribution(
        self, outputs: Tensor, std: Tensor | float, mask: Tensor | None
    ) -> ActionDistribution:
        """From `outputs` that begin with the choices' scores and then the values' means."""
        logits = self.per_choice(outputs[..., : self.logits], mask) if self.sizes else None
        if not self.continuous:
            return ActionDistribution(logits, None)
        means = outputs[..., self.logits : self.logits + self.continuous]
        std = std if isinstance(std, Tensor) else torch.full_like(means, std)
        return ActionDistribution(logits, Normal(means, std, validate_args=False))

    def uniform(self, like: Tensor, mask: Tensor | None) -> Tensor:
        """Legal actions drawn uniformly, in the shape and dtype of `like`."""
        batch, parts = like.shape[:-1], []
        if self.sizes:
            scores = torch.rand(*batch, self.logits, device=like.device)
            parts.append(self.per_choice(scores, mask).argmax(-1).to(like.dtype))
        if self.continuous:
            parts.append(torch.rand(*batch, self.continuous, device=like.device) * 2 - 1)
        return torch.cat(parts, -1)

    def to_env(self, action: Tensor) -> dict[Key, Tensor]:
        """The env's actions, by their keys in the group, always inside their spaces."""
        indices, values = action[..., : len(self.sizes)], action[..., len(self.sizes) :]
        if self.continuous:
            values = (self.center + self.radius * values).clamp(self.low, self.high)
        result = {}
        for key, leaf in self.leaves.items():
            shape, count = shape_of(leaf), math.prod(shape_of(leaf))
            if choice_sizes(leaf) is not None:
                part, indices = indices[..., :count], indices[..., count:]
            else:
                part, values = values[..., :count], values[..., count:]
                part = part.round() if np.issubdtype(leaf.dtype, np.integer) else part
            dtype = getattr(torch, array_dtype(leaf).name)
            result[key] = part.to(dtype).reshape((*action.shape[:-1], *shape))
        return result

    def from_env(self, actions: Mapping[Key, Tensor] | TensorDictBase) -> Tensor:
        """The actor's action for which `to_env` gives these."""
        indices: list[Tensor] = []
        values: list[Tensor] = []
        for key, leaf in self.leaves.items():
            part = actions[key]
            part = part.reshape(*part.shape[: part.ndim - len(shape_of(leaf))], -1)
            (values if choice_sizes(leaf) is None else indices).append(part)
        if values:
            # A value whose bounds are equal has no radius.
            indices.append((torch.cat(values, -1) - self.center) / self.radius.clamp_min(1e-30))
        return torch.cat(indices, -1)

    def features(self, action: Tensor) -> Tensor:
        """`[..., logits + continuous]`: the action as a network's input, with choices one-hot."""
        chosen = [
            (action[..., index, None] == torch.arange(size, device=action.device)).float()
            for index, size in enumerate(self.sizes)
        ]
        return torch.cat([*chosen, action[..., len(self.sizes) :].float()], -1)


def _unserved(group: Group, needed: str) -> UsageError:
    return UsageError(
        f"This recipe needs {needed}, but the env's action space is {group.action_space}. "
        "The ppo recipe serves any action space."
    )

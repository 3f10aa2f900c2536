"""Where in an observation an agent's position lies."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, shape_of
from torchrl_ext.errors import UsageError, unknown


class Position(NamedTuple):
    key: Key
    indices: list[int]

    def of(self, arrays: Mapping[Key, Tensor]) -> Tensor:
        return torch.stack([arrays[self.key][..., index] for index in self.indices], -1).float()


def find_position(group: Group, setting: str | Sequence[int] | None) -> Position | None:
    """`model.position` names a key of the observation, or lists indices into its one vector."""
    if setting is None:
        return None
    vectors = {k: math.prod(s) for k, v in group.observations.items() if len(s := shape_of(v)) == 1}
    if isinstance(setting, str):
        key = ("observation", *setting.split("."))
        if key not in vectors:
            raise unknown("vector in model.position:", setting, (".".join(k[1:]) for k in vectors))
        return Position(key, list(range(vectors[key])))
    if max(setting) >= vectors.get(("observation",), 0):
        raise UsageError(
            f"model.position={list(setting)} does not index the observation, which is "
            f"{group.observation_space}. For a Dict, give the name of the position's key."
        )
    return Position(("observation",), list(setting))

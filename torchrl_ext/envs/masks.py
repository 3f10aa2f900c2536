"""An env's action masks: where it gives them, and their one flat form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from torchrl_ext.envs.spaces import choices, leaves
from torchrl_ext.errors import UsageError

MASK = "action_mask"


def without_mask(
    observation_space: spaces.Space[Any], action_space: spaces.Space[Any]
) -> spaces.Dict | None:
    """The rest of an observation that holds the mask, or None if it holds none."""
    if not (isinstance(observation_space, spaces.Dict) and choices(action_space)):
        return None
    rest = [(name, part) for name, part in observation_space.items() if name != MASK]
    return spaces.Dict(rest) if len(rest) < len(observation_space) else None


class MaskReader:
    """One flag per value of each choice, from one array or from a mask shaped like the space."""

    def __init__(self, action_space: spaces.Space[Any]) -> None:
        self.size = sum(choices(action_space))
        self._paths = [path for path, leaf in leaves(action_space) if choices(leaf)]

    def __call__(self, mask: Any) -> NDArray[np.bool_]:
        if self._paths != [()] and isinstance(mask, Mapping | tuple):
            mask = [self._part(mask, path) for path in self._paths]
        flat = _flat(mask)
        if len(flat) != self.size:
            raise UsageError(
                f"The action mask has {len(flat)} entries, but the actions need {self.size}."
            )
        return flat

    @staticmethod
    def _part(mask: Any, path: tuple[Any, ...]) -> Any:
        try:
            for index in path:
                mask = mask[index]
        except (LookupError, TypeError):
            raise UsageError(f"The action mask has no part {'.'.join(map(str, path))}.") from None
        return mask


def _flat(mask: Any) -> NDArray[np.bool_]:
    if isinstance(mask, tuple | list) and len(mask) and not np.isscalar(mask[0]):
        return np.concatenate([_flat(part) for part in mask])
    return np.asarray(mask, bool).ravel()

"""What an adapter for a suite of envs provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.rendering import Picture, cannot_render
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError
from torchrl_ext.seeding import derive_seed

Indices = NDArray[np.intp]


class Dialect(ABC):
    """How a suite spells observations and actions. A loaded agent speaks it without the env."""

    name: ClassVar[str]

    def __init__(self, groups: list[Group], **options: Any) -> None:
        self.groups, self.options = groups, options

    @abstractmethod
    def read(self, observation: Any, action_mask: Any = None) -> Arrays:
        """One observation of the env's own, as arrays with a batch dimension."""

    @abstractmethod
    def write(self, actions: Arrays, observation: Any) -> Any:
        """The env's own action, in the form that goes with `observation`."""


class Simulator(ABC):
    """Copies of an env, stepped together on NumPy arrays that have one row per copy.

    It never resets by itself, and never changes an array that it has returned.

    A group that `may_be_inactive` also gets `active`: which agents act on these observations.
    A step ignores the others' actions, and sets `agent_done`, and `agent_terminated` unless it
    was a truncation, for the agents whose episodes it ends. Those are no longer active, and show
    their last observation. Any other inactive agent shows zeros and a mask that allows everything.

    """

    copies: int
    dialect: Dialect
    time_limit: int | None = None
    first_copy = 0
    """Where these copies begin in a batch that several processes share."""
    reports_lives = False
    """Set before the first reset, it asks for `lives` beside each observation."""
    reports_success = False
    """Likewise, it asks each step for `success`, a flag for each copy."""
    trains = False
    """Set before the first reset: whether this env is one that a policy learns in."""

    @property
    def groups(self) -> list[Group]:
        return self.dialect.groups

    def seed_of(self, seed: int, copy: int) -> int:
        return derive_seed(seed, "copy", self.first_copy + copy)

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Fix the randomness from the next reset on."""

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        """Plain values for each of `copies`, which hold for the episode that it starts next."""
        raise UsageError(
            f"A {type(self).__name__} takes no scenario. Use env.kwargs, which all episodes share."
        )

    @abstractmethod
    def reset(self, copies: Indices) -> Arrays:
        """Start new episodes in `copies`, and return their observations and masks alone."""

    @abstractmethod
    def step(self, actions: Arrays) -> Arrays:
        """Observations, masks, each group's `reward`, and `terminated` and `truncated`."""

    def render(self) -> Picture:
        """The first copy as it is now. Rendering does not change what the env does next."""
        raise cannot_render(self)

    def state_dict(self) -> Any:
        """What `load_state_dict` needs to go on mid-episode, or None if that is not possible."""
        return None

    def load_state_dict(self, state: Any) -> None:
        raise NotImplementedError

    @abstractmethod
    def close(self) -> None: ...

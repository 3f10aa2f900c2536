"""What the training loop asks of the place where minibatches come from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tensordict import TensorDictBase
from torch import Tensor

from torchrl_ext.data.collection import Collection
from torchrl_ext.data.ring import Ring
from torchrl_ext.models import Policy
from torchrl_ext.schedules import Scheduled


class Minibatch(NamedTuple):
    """`fetch(*arguments)` is `{group name: view}`. Fetching late puts it in the update's graph.

    There, too, `report(batch, errors)` gets the largest `td_error` of each row, if any.
    """

    fetch: Callable[..., TensorDictBase]
    arguments: tuple[Tensor, ...]
    report: Callable[[TensorDictBase, Tensor | None], None] | None = None


class Supply(ABC):
    """Each `advance` gathers one round of a run's data."""

    def __init__(self) -> None:
        self.rings: dict[str, Ring] = {}  # checkpointed by their new rows alone
        self.schedules: list[Scheduled] = []

    @property
    @abstractmethod
    def frames(self) -> int:
        """How far the run has come."""

    @abstractmethod
    def advance(self) -> None: ...

    @abstractmethod
    def state_dict(self) -> dict[str, Any]: ...

    @abstractmethod
    def load_state_dict(self, state: dict[str, Any]) -> None: ...

    def take_metrics(self) -> dict[str, float]:
        """Its own figures for the log, since the last call."""
        return {}


class Source(Supply):
    """After each `advance`, iterating gives the minibatches that the round has earned."""

    def __init__(self, policy: Policy, batch_size: int, frames_per_round: int) -> None:
        super().__init__()
        self.policy, self.batch_size, self.frames_per_round = policy, batch_size, frames_per_round

    @abstractmethod
    def __iter__(self) -> Iterator[Minibatch]: ...

    @abstractmethod
    def updates_within(self, frames: int) -> int:
        """How many minibatches a run of `frames` frames gets, at most."""

    def transform_state(self) -> dict[str, Tensor]:
        """What the env's transforms have learned."""
        return {}


class Collecting(Source):
    """A source whose data the policy collects as it learns."""

    def __init__(self, collection: Collection, batch_size: int) -> None:
        super().__init__(collection.policy, batch_size, collection.frames_per_round)
        self.collection = collection
        if collection.self_play:
            self.rings["rivals"] = collection.self_play.pool

    @property
    def frames(self) -> int:
        return self.collection.frames

    def take_metrics(self) -> dict[str, float]:
        return self.collection.take_metrics()

    def transform_state(self) -> dict[str, Tensor]:
        return self.collection.transform_state()

    def state_dict(self) -> dict[str, Any]:
        return {"collection": self.collection.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.collection.load_state_dict(state["collection"])

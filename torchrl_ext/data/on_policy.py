"""Epochs of shuffled minibatches over the latest rollout."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from torchrl_ext.data.collection import Collection
from torchrl_ext.data.source import Minibatch, Source
from torchrl_ext.errors import UsageError


class OnPolicy(Source):
    """`estimators` add advantages to each group's view, in the order of the policy's groups.

    A policy with memory gets its minibatches as sequences of `sequence_length` steps. Frames
    that do not fill a minibatch are left out of that epoch.
    """

    def __init__(
        self,
        collection: Collection,
        estimators: Iterable[nn.Module],
        *,
        epochs: int,
        batch_size: int,
        sequence_length: int = 1,
    ) -> None:
        super().__init__(collection, batch_size)
        self.policy, self.epochs = collection.policy, epochs
        self.estimators = nn.ModuleList(estimators)
        self._length = sequence_length if self.policy.memory_shapes else 1
        self._table = TensorDict()
        if batch_size > collection.frames_per_round:
            raise UsageError(
                f"batch_size={batch_size} is more than the {collection.frames_per_round} frames "
                "of one rollout (env.num_envs times rollout_steps)."
            )
        if collection.steps % self._length or batch_size % self._length:
            raise UsageError(
                f"rollout_steps={collection.steps} and batch_size={batch_size} must be multiples "
                f"of model.sequence_length={self._length}."
            )

    def advance(self) -> None:
        views = self.collection.collect().to(self.policy.device)
        prepared = TensorDict(batch_size=views.batch_size)
        for group, estimator in zip(self.policy.groups, self.estimators, strict=True):
            normalizer = self.policy.normalizer(group.name)
            view = estimator(normalizer(views[group.name]))
            prepared[group.name] = view.exclude(("next", "observation"))
            # The epochs read what was scaled above, with the statistics that collected it.
            normalizer.update(views[group.name])
        shape = (-1, self._length) if self.policy.memory_shapes else (-1,)
        if self._table.is_empty():
            self._table = prepared.reshape(*shape).contiguous().clone()
        else:
            self._table.update_(prepared.reshape(*shape))

    def __iter__(self) -> Iterator[Minibatch]:
        rows, each = len(self._table), self.batch_size // self._length
        for _ in range(self.epochs):
            order = torch.randperm(rows, device=self.policy.device)
            for chosen in order[: rows - rows % each].view(-1, each):
                yield Minibatch(self._fetch, (chosen,))

    def _fetch(self, rows: Tensor) -> TensorDictBase:
        return self._table[rows]

    def updates_within(self, frames: int) -> int:
        return frames * self.epochs // self.batch_size

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"estimators": self.estimators.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.estimators.load_state_dict(state["estimators"])

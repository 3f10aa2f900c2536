"""Epochs of shuffled minibatches over the latest rollouts."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from torchrl_ext.data.collection import Collection
from torchrl_ext.data.ring import Ring
from torchrl_ext.data.source import Collecting, Minibatch
from torchrl_ext.envs.groups import MASK
from torchrl_ext.envs.spaces import Key
from torchrl_ext.models.normalizer import var_mean


class OnPolicy(Collecting):
    """`estimators` add an `advantage` to each group's view, in the order of the policy's groups.

    Each epoch covers the last `rollouts_kept` rollouts, apart from frames that do not fill a
    minibatch. That holds `batch_size` frames, and at most a rollout's. A policy with memory gets
    the longest sequences, up to `sequence_length` steps, into which a rollout divides.
    """

    def __init__(
        self,
        collection: Collection,
        estimators: Iterable[nn.Module],
        *,
        epochs: int,
        batch_size: int | None,
        normalize_advantages: bool = False,
        rollouts_kept: int = 1,
        sequence_length: int = 1,
    ) -> None:
        batch_size = min(batch_size or sys.maxsize, collection.frames_per_round)
        super().__init__(collection, batch_size)
        self.epochs = epochs
        self.estimators = nn.ModuleList(estimators)
        self._standardizes = normalize_advantages and batch_size > 1
        longest = min(sequence_length, batch_size) if self.policy.memory_shapes else 1
        length = max(steps for steps in range(1, longest + 1) if collection.steps % steps == 0)
        self._row_shape = (length,) if self.policy.memory_shapes else ()
        self._rows_per_batch, self._kept = batch_size // length, rollouts_kept
        self._table = Ring(
            rollouts_kept * collection.frames_per_round // length, self.policy.device
        )
        if rollouts_kept > 1:
            self.rings["rollouts"] = self._table
        self._prepare = collection.graph(self._with_advantages, "advantage")

    def advance(self) -> None:
        self.collection.collect()
        self._table.append(self._prepare())

    def _with_advantages(self, views: TensorDictBase) -> dict[Key, Tensor]:
        prepared = TensorDict(batch_size=views.batch_size)
        for group, estimator in zip(self.policy.groups, self.estimators, strict=True):
            normalizer = self.policy.normalizer(group.name)
            prepared[group.name] = estimator(normalizer(views[group.name])).exclude("next")
            # The epochs read what was scaled above, with the statistics that collected it.
            normalizer.update(views[group.name])
        return dict(prepared.reshape(-1, *self._row_shape).items(True, True))

    def __iter__(self) -> Iterator[Minibatch]:
        rows, each = len(self._table), self._rows_per_batch
        for _ in range(self.epochs):
            order = torch.randperm(rows, device=self.policy.device)
            for chosen in order[: rows - rows % each].view(-1, each).unbind():
                yield Minibatch(self._fetch, (chosen,))

    def _fetch(self, rows: Tensor) -> TensorDictBase:
        columns = {key: column[rows] for key, column in self._table.columns.items()}
        batch = TensorDict(columns, (len(rows), *self._row_shape))
        if self._standardizes:  # here and not in the loss, which may see only a chunk
            for view in batch.values():
                advantage, mask = view["advantage"], view.get(MASK, None)
                if mask is None:
                    variance, mean = torch.var_mean(advantage)
                else:
                    variance, mean = var_mean(advantage.flatten(), mask.flatten())
                view["advantage"] = (advantage - mean) / (variance.sqrt() + 1e-8)
        return batch

    def updates_within(self, frames: int) -> int:
        return frames * self._kept * self.epochs // self.batch_size

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"estimators": self.estimators.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.estimators.load_state_dict(state["estimators"])

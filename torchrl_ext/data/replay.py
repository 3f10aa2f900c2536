"""Minibatches drawn from past experience."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrl_ext.data.collection import Collection
from torchrl_ext.data.ring import Ring
from torchrl_ext.data.source import Minibatch, Source
from torchrl_ext.envs.spaces import as_key
from torchrl_ext.errors import UsageError


class Replay(Source):
    """Acts uniformly for `warmup_frames`, then yields `updates_per_frame` minibatches a frame."""

    def __init__(
        self,
        collection: Collection,
        *,
        size: int,
        batch_size: int,
        warmup_frames: int,
        updates_per_frame: float,
    ) -> None:
        super().__init__(collection, batch_size)
        self.policy = collection.policy
        if self.policy.memory_shapes:
            raise UsageError("model.memory needs sequences, and this recipe replays single steps.")
        self.warmup_frames, self.updates_per_frame = warmup_frames, updates_per_frame
        self._warming_up = self.policy.allow_warm_up()
        self.ring = self.rings["replay"] = Ring(size, self.policy.device)
        self._columns: dict[tuple[str, ...], Tensor] = {}

    def advance(self) -> None:
        self._warming_up.fill_(self.collection.frames < self.warmup_frames)
        views = self.collection.collect()
        if not self._columns:
            self._columns = {as_key(k): v.transpose(0, 1) for k, v in views.items(True, True)}
        self.ring.append({key: value.flatten(0, 1) for key, value in self._columns.items()})
        if self.policy.normalize:
            for name, view in views.items():
                self.policy.normalizer(name).update(view)

    def __iter__(self) -> Iterator[Minibatch]:
        frames = self.collection.frames
        before = frames - self.collection.frames_per_round
        for _ in range(self.updates_within(frames) - self.updates_within(before)):
            slots = torch.randint(len(self.ring), (self.batch_size,), device=self.ring.device)
            yield Minibatch(self._fetch, (slots,))

    def _fetch(self, slots: Tensor) -> TensorDictBase:
        batch = TensorDict(self.ring.columns, self.ring.capacity)[slots]
        return batch.update({name: self.policy.normalizer(name)(v) for name, v in batch.items()})

    def updates_within(self, frames: int) -> int:
        return int(max(frames - self.warmup_frames, 0) * self.updates_per_frame)

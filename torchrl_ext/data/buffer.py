"""The replay buffer."""

from __future__ import annotations

from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor
from torchrl.data import ReplayBuffer

from torchrl_ext.data.samplers import UniformSampler, as_sequences
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.groups import MASK
from torchrl_ext.envs.spaces import Arrays


class TransitionBuffer(ReplayBuffer):
    """A TorchRL buffer of `{group name: view}`: single steps, or sequences of `length`.

    A sample's `index` holds the rows that were drawn, for `update_priority`.
    """

    def __init__(
        self,
        storage: TransitionStorage,
        sampler: UniformSampler,
        batch_size: int,
        *,
        length: int | None = None,
        burn_in: int = 0,
    ) -> None:
        super().__init__(
            storage=storage, sampler=sampler, batch_size=batch_size, collate_fn=_as_it_is
        )
        self._length, self._burn_in = length, burn_in

    def extend(self, data: TensorDictBase, **_: Any) -> Tensor:
        """Add views of shape `[copies, steps]`."""
        before = self.storage.ring.written
        self.append({key: array.swapaxes(0, 1) for key, array in to_arrays(data).items()})
        return torch.arange(before, self.storage.ring.written)

    def append(self, steps: Arrays) -> None:
        """`extend`, for arrays of shape `[steps, copies, ...]`."""
        self._storage.append(steps)
        self._sampler.sync(self._storage)

    def sample(self, batch_size: int | None = None) -> TensorDictBase:
        index, info = self.sampler.sample(self.storage, batch_size or self._batch_size)
        rows = index
        if self._length:
            rows, mask = as_sequences(self.storage, index, self._length, self._burn_in)
            info = {key: value.unsqueeze(-1).expand_as(rows) for key, value in info.items()} | mask
        batch = self.storage.get(rows)
        for view in batch.values():
            own = view.get(MASK, None)
            view.update(info)
            if own is not None and MASK in info:
                view[MASK] = own & info[MASK].unsqueeze(-1)
        return batch.set("index", index.unsqueeze(-1).expand_as(rows) if self._length else index)


def _as_it_is(batch: TensorDictBase) -> TensorDictBase:
    return batch

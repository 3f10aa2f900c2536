"""The replay buffer."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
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
from torchrl_ext.models import Policy


class TransitionBuffer(ReplayBuffer):
    """A TorchRL buffer of `{group name: view}`: single steps, or sequences of `length`.

    A sample's `index` holds the rows that were drawn, for `update_priority`, which drops those
    that have since been overwritten. Threads may add, sample and update at the same time.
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

    def extend(
        self, data: TensorDictBase, *, writer: int = 0, priorities: Tensor | None = None, **_: Any
    ) -> Tensor:
        """Add views, and their priorities, of shape `[copies, steps]`."""
        end = self.append(by_time(data), writer, None if priorities is None else priorities.T)
        return torch.arange(end - data.numel(), end)

    def append(self, steps: Arrays, writer: int = 0, priorities: Tensor | None = None) -> int:
        """`extend`, for arrays of shape `[steps, copies, ...]`. Gives the count of rows written."""
        with self._replay_lock:
            self._storage.append(steps, writer)
            self._sampler.sync(self._storage, None if priorities is None else priorities.flatten())
            return self._storage.ring.written

    def sample(self, batch_size: int | None = None) -> TensorDictBase:
        with self._replay_lock:
            return self._gather(*self._draw(batch_size))

    def samples(self, count: int, prefetch: int) -> Iterator[TensorDictBase]:
        """`count` samples, of which a thread reads `prefetch` ahead.

        The rows are drawn here, so that a seed still fixes them unless writers overwrite some.
        """
        with ThreadPoolExecutor(1) as reader:
            ahead: deque[Future[TensorDictBase]] = deque()
            for _ in range(count):
                with self._replay_lock:
                    ahead.append(reader.submit(self._gather_later, *self._draw()))
                if len(ahead) > prefetch:
                    yield ahead.popleft().result()
            yield from map(Future.result, ahead)

    def _draw(self, batch_size: int | None = None) -> tuple[Tensor, Tensor, dict[Any, Tensor]]:
        index, info = self.sampler.sample(self.storage, batch_size or self._batch_size)
        rows = index
        if self._length:
            weights = info.get("priority_weight")
            rows, info = as_sequences(self.storage, index, self._length, self._burn_in)
            # Under the name by which TorchRL's losses weight their steps.
            info["priority_weight"] = info["share"] * (1 if weights is None else weights[:, None])
        return index, rows, info

    def _gather_later(self, index: Tensor, rows: Tensor, info: dict[Any, Tensor]) -> TensorDictBase:
        with self._replay_lock:
            is_intact = self.storage.holds(rows).all()
            return self._gather(index, rows, info) if is_intact else self.sample()

    def _gather(self, index: Tensor, rows: Tensor, info: dict[Any, Tensor]) -> TensorDictBase:
        batch = self.storage.get(rows)
        for view in batch.values():
            own = view.get(MASK, None)
            view.update(info)
            if own is not None and MASK in info:
                view[MASK] = own & info[MASK].unsqueeze(-1)
        return batch.set("index", index.unsqueeze(-1).expand_as(rows) if self._length else index)


def by_time(views: TensorDictBase) -> Arrays:
    """What a buffer keeps of `[copies, steps]` views, as `[steps, copies]` arrays over them."""
    unused = (("next", "memory"), ("copy",))
    return {key: a.swapaxes(0, 1) for key, a in to_arrays(views).items() if key[1:] not in unused}


def prepared(batch: TensorDictBase, policy: Policy) -> TensorDictBase:
    """A sample as a loss reads it."""
    for group in policy.groups:
        view = policy.normalizer(group.name)(batch[group.name])
        if group.key("memory") in policy.memory_shapes:
            # The memory that values `next` must have seen the step before it, too.
            previous = view.select("observation", "state", "memory", "active", strict=False)
            view["next", "previous"] = previous
            if group.takes_turns:
                view["next", "previous", "active"] = view["moved"]
        batch[group.name] = view
    return batch


def _as_it_is(batch: TensorDictBase) -> TensorDictBase:
    return batch

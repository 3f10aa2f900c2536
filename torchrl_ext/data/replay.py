"""Minibatches drawn from past experience."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrl_ext.data.buffer import TransitionBuffer
from torchrl_ext.data.collection import Collection
from torchrl_ext.data.samplers import PrioritizedSampler, UniformSampler
from torchrl_ext.data.source import Collecting, Minibatch
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import assembled
from torchrl_ext.schedules import Scheduled


class Replay(Collecting):
    """Acts uniformly for `warmup_frames`, then yields `updates_per_frame` minibatches a frame.

    `config` is the `buffer` config. A policy with memory, or `buffer.sequences`, gets its
    `batch_size` frames as sequences of `sequence_length`. `folder` is for `storage=disk`.
    """

    def __init__(
        self,
        collection: Collection,
        config: Mapping[str, Any],
        *,
        batch_size: int,
        warmup_frames: int,
        updates_per_frame: float,
        gamma: float,
        sequence_length: int = 1,
        total_frames: int | None = None,
        folder: Path = Path(),
    ) -> None:
        if not batch_size:
            raise UsageError("Replay needs a batch_size.")
        super().__init__(collection, batch_size)
        self._folder, self._place = folder, config["storage"]
        self.warmup_frames, self.updates_per_frame = warmup_frames, updates_per_frame
        self._warming_up, self._is_warm = self.policy.allow_warm_up(), False
        self._steps: Arrays = {}
        self._normalize = collection.graph(self._update_normalizers, "normalizer")

        length = sequence_length if self.policy.memory_shapes or config["sequences"] else None
        if length and config["n_step"] > 1:
            raise UsageError("Sequences of steps need buffer.n_step=1.")
        if config["n_step"] > 1 and any(group.takes_turns for group in self.policy.groups):
            raise UsageError("A game in which agents take turns needs buffer.n_step=1.")
        rows = max(batch_size // (length or 1), 1)
        if self._place == "gpu" and self.policy.device.type != "cuda":
            raise UsageError("buffer.storage=gpu needs device=cuda.")
        on_device = self._place in ("auto", "gpu")
        storage = TransitionStorage(
            self.policy.groups,
            config["size"],
            collection.copies,
            n_step=config["n_step"],
            gamma=gamma,
            device=self.policy.device if on_device else "cpu",
            folder=folder if self._place == "disk" else None,
            most_rows=total_frames and total_frames + collection.frames_per_round,
        )
        self.rings |= storage.rings
        self._is_prioritized = config["prioritized"]
        sampler = UniformSampler()
        if self._is_prioritized:
            sampler = PrioritizedSampler(storage.size, config["alpha"], 0, device=storage.device)
            self.schedules = [Scheduled("beta", sampler.beta, config["beta"])]
        self.buffer = TransitionBuffer(
            storage, sampler, rows, length=length, burn_in=config["burn_in"]
        )
        self._in_graph = Minibatch(self._sample, (), self._reprioritize)
        self._sampled = TensorDict()
        self._errors = torch.zeros(rows, device=self.policy.device)
        self._is_local = storage.device == self.policy.device

    def advance(self) -> None:
        if not self._is_warm and self.collection.frames >= self.warmup_frames:
            self._is_warm = True
            self._warming_up.fill_(False)
        views = self.collection.collect()
        if not self._steps:
            arrays = to_arrays(views).items()
            self._steps = {k: a.swapaxes(0, 1) for k, a in arrays if k[1:] != ("next", "memory")}
            self._refuse_too_large()
        self.buffer.append(self._steps)
        if self.policy.normalize:
            self._normalize()

    def _update_normalizers(self, views: TensorDictBase) -> dict[str, Tensor]:
        for name, view in views.items():
            self.policy.normalizer(name).update(view)
        return {}

    def __iter__(self) -> Iterator[Minibatch]:
        frames = self.collection.frames
        before = frames - self.collection.frames_per_round
        for _ in range(self.updates_within(frames) - self.updates_within(before)):
            if self._is_local:
                yield self._in_graph
                continue
            # A graph on the GPU cannot reach the host's memory, so it is handed the sample.
            self._sampled = self.buffer.sample()
            yield Minibatch(self._assemble, tuple(self._sampled.values(True, True)), self._note)
            if self._is_prioritized:
                self._reprioritize(self._sampled, self._errors.cpu())

    def _sample(self) -> TensorDictBase:
        return self._prepared(self.buffer.sample())

    def _assemble(self, *tensors: Tensor) -> TensorDictBase:
        return self._prepared(assembled(self._sampled, tensors))

    def _prepared(self, batch: TensorDictBase) -> TensorDictBase:
        for group in self.policy.groups:
            view = self.policy.normalizer(group.name)(batch[group.name])
            if group.key("memory") in self.policy.memory_shapes:
                # The memory that values `next` must have seen the step before it, too.
                previous = view.select("observation", "state", "memory", "active", strict=False)
                view["next", "previous"] = previous
                if group.takes_turns:
                    view["next", "previous", "active"] = view["moved"]
            batch[group.name] = view
        return batch

    def _reprioritize(self, batch: TensorDictBase, errors: Tensor | None) -> None:
        if self._is_prioritized:
            index = batch["index"].reshape(len(batch), -1)[:, 0]
            self.buffer.sampler.update_priority(index, _required(errors))

    def _note(self, batch: TensorDictBase, errors: Tensor | None) -> None:
        if self._is_prioritized:
            self._errors.copy_(_required(errors))

    def _refuse_too_large(self) -> None:
        storage = self.buffer.storage
        needed = storage.bytes_needed(self._steps)
        if self._place == "disk":
            where, remedy = f"disk in {self._folder}", ""
            free = shutil.disk_usage(self._folder).free
        elif storage.device.type == "cuda":
            where, remedy = "GPU memory", "buffer.storage=memory or "
            free = torch.cuda.mem_get_info(storage.device)[0]
        else:
            where, remedy = "memory", "buffer.storage=disk or "
            free = psutil.virtual_memory().available + needed * len(storage) // storage.max_size
        # On a disk or a GPU, a resumed run has already taken all that it needs.
        if needed > free and (where == "memory" or not len(storage)):
            fitting = int(0.8 * storage.max_size * free / needed)
            raise UsageError(
                f"Replay of {storage.max_size:,} transitions needs {needed / 1e9:,.1f} GB, and "
                f"{free / 1e9:,.1f} GB of {where} is free. Use {remedy}buffer.size={fitting}."
            )

    def updates_within(self, frames: int) -> int:
        return int(max(frames - self.warmup_frames, 0) * self.updates_per_frame)

    def state_dict(self) -> dict[str, Any]:
        own = {"sampler": self.buffer.sampler.state_dict(), "first": self.buffer.storage.first}
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.buffer.sampler.load_state_dict(state["sampler"])
        self.buffer.storage.first = state["first"]
        self.buffer.storage.refresh()


def _required(errors: Tensor | None) -> Tensor:
    if errors is None:
        raise UsageError("Prioritized replay needs an objective that returns `td_error`.")
    return errors

"""Minibatches drawn from past experience."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn

from torchrl_ext.data.appraisal import Appraiser, required
from torchrl_ext.data.buffer import TransitionBuffer, by_time, prepared
from torchrl_ext.data.collection import Collection
from torchrl_ext.data.samplers import PrioritizedSampler, UniformSampler
from torchrl_ext.data.source import Collecting, Minibatch
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import assembled
from torchrl_ext.schedules import Scheduled


class Replay(Collecting):
    """Acts uniformly for `warmup_frames`, then yields `updates_per_frame` minibatches a frame.

    `config` is the `buffer` config. A policy with memory, or `buffer.sequences`, gets its
    `batch_size` frames as sequences of `sequence_length`. `folder` is for `storage=disk`, and
    the groups' `losses` for `actor_priorities`.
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
        losses: Sequence[nn.Module] = (),
    ) -> None:
        if not batch_size:
            raise UsageError("Replay needs a batch_size.")
        super().__init__(collection, batch_size)
        self._folder, self._place = folder, config["storage"]
        self.warmup_frames, self.updates_per_frame = warmup_frames, updates_per_frame
        self._warming_up, self._is_warm = self.policy.allow_warm_up(), False
        self._steps: Arrays = {}
        # Without it, sequences start from zeros.
        self._unkept = None if config.get("keep_memory", True) else ("memory",)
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
            collection.copies_per_rollout,
            n_step=config["n_step"],
            gamma=gamma,
            device=self.policy.device if on_device else "cpu",
            folder=folder if self._place == "disk" else None,
            most_rows=total_frames and total_frames + collection.frames_per_round,
            rollout_steps=None if collection.is_ordered else collection.steps,
        )
        self.rings |= storage.rings
        self._is_prioritized = config["prioritized"]
        sampler = UniformSampler()
        if self._is_prioritized:
            sampler = PrioritizedSampler(storage.size, config["alpha"], 0, device=storage.device)
            self.schedules = [Scheduled("beta", sampler.beta, config["beta"])]
            if config["actor_priorities"]:
                collection.appraiser = Appraiser(
                    self.policy, losses, config["n_step"], gamma, length
                )
        self.buffer = TransitionBuffer(
            storage, sampler, rows, length=length, burn_in=config["burn_in"]
        )
        self._in_graph = Minibatch(self._sample, (), self._reprioritize)
        self._sampled = TensorDict()
        self._errors = torch.zeros(rows, device=self.policy.device)
        self._prefetch = config["prefetch"]
        self._is_local = storage.device == self.policy.device and not self._prefetch

    def advance(self) -> None:
        if not self._is_warm and self.collection.frames >= self.warmup_frames:
            self._is_warm = True
            self._warming_up.fill_(False)
        views = self.collection.collect()
        if not self._steps:
            self._steps = {k: a for k, a in by_time(views).items() if k[1:] != self._unkept}
            self._refuse_too_large()
        priorities = self.collection.priorities
        if self.collection.is_ordered:
            self.buffer.append(self._steps, 0, None if priorities is None else priorities.T)
        for writer, own in self.collection.arrivals:
            steps = {key: array[:, own] for key, array in self._steps.items()}
            self.buffer.append(steps, writer, None if priorities is None else priorities[own].T)
        if self.policy.normalize:
            self._normalize()

    def _update_normalizers(self, views: TensorDictBase) -> dict[str, Tensor]:
        for name, view in views.items():
            self.policy.normalizer(name).update(view)
        return {}

    def __iter__(self) -> Iterator[Minibatch]:
        frames = self.collection.frames
        before = frames - self.collection.frames_per_round
        count = self.updates_within(frames) - self.updates_within(before)
        if self._is_local:
            yield from [self._in_graph] * count
            return
        # A graph on the GPU cannot reach the host's memory, so it is handed the sample.
        for sampled in self.buffer.samples(count, self._prefetch):
            self._sampled = sampled
            yield Minibatch(self._assemble, tuple(sampled.values(True, True)), self._note)
            if self._is_prioritized:
                self._reprioritize(sampled, self._errors.to(self.buffer.storage.device))

    def _sample(self) -> TensorDictBase:
        return prepared(self.buffer.sample(), self.policy)

    def _assemble(self, *tensors: Tensor) -> TensorDictBase:
        return prepared(assembled(self._sampled, tensors), self.policy)

    def _reprioritize(self, batch: TensorDictBase, errors: Tensor | None) -> None:
        if self._is_prioritized:
            index = batch["index"].reshape(len(batch), -1)[:, 0]
            self.buffer.sampler.update_priority(index, required(errors))

    def _note(self, batch: TensorDictBase, errors: Tensor | None) -> None:
        if self._is_prioritized:
            self._errors.copy_(required(errors))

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
        if links := self.buffer.storage.links:
            own["links"] = links.table
        return super().state_dict() | own

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.buffer.sampler.load_state_dict(state["sampler"])
        self.buffer.storage.first = state["first"]
        if links := self.buffer.storage.links:
            links.table.copy_(state["links"])
        self.buffer.storage.refresh()

"""Minibatches drawn from a fixed dataset, and later perhaps from the policy's own experience."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor

from torchrl_ext.data.buffer import TransitionBuffer, prepared
from torchrl_ext.data.collection import Collection
from torchrl_ext.data.replay import Replay
from torchrl_ext.data.samplers import UniformSampler
from torchrl_ext.data.source import Minibatch, Source
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs.episodes import IS_INIT, LENGTH
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.graph import assembled
from torchrl_ext.models import Actor, Policy

RETURN_TO_GO = ("return_to_go",)
_ROWS_PER_PASS = 1 << 14
_PLAIN_REPLAY = {
    "storage": "auto",
    "n_step": 1,
    "prioritized": False,
    "sequences": False,
    "prefetch": 0,
}


class _FilledStorage(TransitionStorage):
    """Reads the columns where they lie, be that a mapped file."""

    def __init__(self, name: str, columns: Arrays, device: torch.device) -> None:
        rows = len(columns[IS_INIT])
        super().__init__([], rows, 1, device=device)
        self._names, self.ring.written = [name], rows
        self.ring.columns = {(name, *k): torch.from_numpy(a).to(device) for k, a in columns.items()}
        self.refresh()


class DatasetBuffer(TransitionBuffer):
    """Samples a dataset's `columns` as `{group name: view}`, with actions as `actor` gives them.

    The columns move to the actor's GPU if they leave half of its memory free.
    """

    def __init__(self, actor: Actor, columns: Arrays, rows: int, **sequences: Any) -> None:
        device, size = actor.group.device, sum(column.nbytes for column in columns.values())
        if device.type == "cuda" and 2 * size > torch.cuda.mem_get_info(device)[0]:
            device = torch.device("cpu")
        storage = _FilledStorage(actor.group.name, columns, device)
        super().__init__(storage, UniformSampler(), rows, **sequences)
        self._name, self._actions = actor.group.name, copy.deepcopy(actor.actions).to(device)

    def sample(self, batch_size: int | None = None) -> TensorDictBase:
        batch = super().sample(batch_size)
        action = self._actions.from_env(batch[self._name])
        return batch.exclude("index").set((self._name, "action"), action)


class Offline(Source):
    """Each frame is one minibatch of the dataset, whose `fingerprint` a resumed run must match.

    A policy with memory gets its `batch_size` steps as sequences of `sequence_length`. With
    `scale_rewards`, they are divided by the size of the dataset's largest.
    """

    def __init__(
        self,
        policy: Policy,
        columns: Arrays,
        fingerprint: str,
        *,
        batch_size: int,
        sequence_length: int = 1,
        burn_in: int = 0,
        scale_rewards: bool = False,
    ) -> None:
        if not batch_size:
            raise UsageError("Learning from a dataset needs a batch_size.")
        super().__init__(policy, batch_size, frames_per_round=1)
        (actor,), self._fingerprint, self._frames = policy.actors, fingerprint, 0
        length = sequence_length if actor.memory_shape else None
        self.sequence_length, self.burn_in = sequence_length, burn_in
        rows = max(batch_size // (length or 1), 1)
        self.buffer = DatasetBuffer(actor, columns, rows, length=length, burn_in=burn_in)
        self._in_graph, self._sampled = Minibatch(self._sample, ()), TensorDict()
        self._reward_unit = (scale_rewards and float(abs(columns["next", "reward"]).max())) or 1.0
        for first in range(0, len(columns[IS_INIT]), _ROWS_PER_PASS) if policy.normalize else ():
            span = slice(first, first + _ROWS_PER_PASS)
            view = {key: torch.from_numpy(columns[key][span]) for key in actor.group.observations}
            policy.normalizer(actor.group.name).update(TensorDict(view))

    @property
    def frames(self) -> int:
        return self._frames

    def advance(self) -> None:
        self._frames += 1

    def __iter__(self) -> Iterator[Minibatch]:
        yield self.draw()

    def draw(self) -> Minibatch:
        if self.buffer.storage.device == self.policy.device:
            return self._in_graph
        # A graph on the GPU cannot reach the host's memory, so it is handed the sample.
        self._sampled = self.buffer.sample()
        return Minibatch(self._assemble, tuple(self._sampled.values(True, True)))

    def _sample(self) -> TensorDictBase:
        return self.rescaled(prepared(self.buffer.sample(), self.policy))

    def _assemble(self, *tensors: Tensor) -> TensorDictBase:
        return self.rescaled(prepared(assembled(self._sampled, tensors), self.policy))

    def rescaled(self, batch: TensorDictBase) -> TensorDictBase:
        key = (self.policy.groups[0].name, "next", "reward")
        return batch.set(key, batch[key] / self._reward_unit)

    def updates_within(self, frames: int) -> int:
        return frames

    def state_dict(self) -> dict[str, Any]:
        return {"frames": self._frames, "dataset": self._fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["dataset"] != self._fingerprint:
            raise UsageError(
                "The dataset has changed since this run was saved. Name the old one with "
                "dataset.id=, or give a new run these weights with start_from=."
            )
        if "replay" in state:
            raise UsageError(f"The run went online already. Keep online.after={state['frames']}.")
        self._frames = state["frames"]


class OfflineThenOnline(Source):
    """`offline` until frame `after` of the `online` config. From then on a frame is an env step,
    and a `share` of each minibatch comes from replay."""

    def __init__(
        self, offline: Offline, collection: Collection, config: Mapping[str, Any], frames: int
    ) -> None:
        super().__init__(offline.policy, offline.batch_size, collection.frames_per_round)
        self.offline, self._after = offline, config["after"]
        if self._after >= frames:
            notify(f"frames={frames:,} ends by online.after, so this run stays offline.")
        self.replay = Replay(
            collection,
            _PLAIN_REPLAY | {"size": config["buffer_size"], "burn_in": offline.burn_in},
            batch_size=math.ceil(config["share"] * offline.batch_size),
            warmup_frames=0,
            updates_per_frame=config["updates_per_frame"],
            gamma=1.0,  # for n-step returns alone
            sequence_length=offline.sequence_length,
            total_frames=frames,
        )
        self.rings = self.replay.rings

    @property
    def frames(self) -> int:
        return self.offline.frames + self.replay.frames

    def advance(self) -> None:
        (self.offline if self.frames < self._after else self.replay).advance()

    def __iter__(self) -> Iterator[Minibatch]:
        if not self.replay.frames:
            yield self.offline.draw()
            return
        for own in self.replay:
            recorded = self.offline.draw()
            self._fetchers = (recorded.fetch, own.fetch)
            yield Minibatch(self._mixed, recorded.arguments)

    def _mixed(self, *arguments: Tensor) -> TensorDictBase:
        recorded, own = self._fetchers[0](*arguments), self.offline.rescaled(self._fetchers[1]())
        return torch.cat([own.select(*recorded.keys(True, True)), recorded[len(own) :]])

    def updates_within(self, frames: int) -> int:
        return min(frames, self._after) + self.replay.updates_within(frames - self._after)

    def take_metrics(self) -> dict[str, float]:
        return self.replay.take_metrics()

    def state_dict(self) -> dict[str, Any]:
        online = {"replay": self.replay.state_dict()} if self.replay.frames else {}
        return self.offline.state_dict() | online

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if "replay" in state and self._after <= state["frames"]:
            state = dict(state)
            self.replay.load_state_dict(state.pop("replay"))
        self.offline.load_state_dict(state)


def progress_columns(columns: Arrays) -> Arrays:
    """For each row, the steps that its episode has taken and the rewards that are yet to come."""
    starts = np.flatnonzero(columns[IS_INIT])
    episode = np.cumsum(columns[IS_INIT]) - 1
    to_end = np.append(np.cumsum(columns["next", "reward"][::-1], dtype=np.float64)[::-1], 0)
    of_later_episodes = to_end[np.append(starts[1:], len(episode))][episode]
    return {
        LENGTH: (np.arange(len(episode)) - starts[episode])[:, None],
        RETURN_TO_GO: (to_end[:-1] - of_later_episodes).astype(np.float32)[:, None],
    }

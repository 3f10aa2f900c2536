"""Transitions as a TorchRL storage that knows which of them follow one another."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Storage

from torchrl_ext.data.frames import FramePool, stack_depth
from torchrl_ext.data.links import Links
from torchrl_ext.data.ring import Ring
from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Arrays, Key, is_image

# Each episode's first frame belongs to no step. With episodes under ten steps, fewer rows last.
_FRAMES_PER_ROW = 1.1


class TransitionStorage(Storage):
    """Row `i + copies` is the step after row `i`. Rows are numbered from the start of the run.

    `get` gives `{group name: view}`. With `n_step`, its `next` lies up to that many steps on,
    never past the episode's end, with the discounted rewards between and `steps_to_next_obs`.
    It also stops short where an agent joins or leaves.

    With `rollout_steps`, several writers add rollouts of that length in any order, and the step
    after a rollout's last is the first of the same writer's next.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        size: int,
        copies: int,
        *,
        n_step: int = 1,
        gamma: float = 1.0,
        device: torch.device | str = "cpu",
        folder: Path | None = None,
        most_rows: int | None = None,
        rollout_steps: int | None = None,
        shares_frames: bool = True,
    ) -> None:
        """A run that will write no more than `most_rows` allocates no more than those need."""
        rows = min(size, most_rows or size)
        frames = min(int(size * _FRAMES_PER_ROW), 2 * rows) + 64 * copies
        self.size = -(-size // copies) * copies
        super().__init__(min(self.size, -(-rows // copies) * copies), compilable=True)
        self.copies, self.device = copies, torch.device(device)
        self._names, self._n_step, self._gamma = [g.name for g in groups], n_step, gamma
        self.ring = Ring(self.max_size, device, folder)
        self._pools = {
            (group.name, *key): FramePool(Ring(frames, device, folder), len(group.shape))
            for group in groups
            for key, leaf in group.observations.items()
            if shares_frames and is_image(leaf) and leaf.dtype == np.uint8 and not group.takes_turns
        }
        self.links = Links(self.size, rollout_steps, copies, device) if rollout_steps else None
        self._attendances = [(group.name, "active") for group in groups if group.may_be_inactive]
        self.rings = {"replay": self.ring}
        self.rings |= {f"frames{i}": pool.ring for i, pool in enumerate(self._pools.values())}
        self.first = 0
        # `first` and the end, where a graph can read them.
        self.span = torch.zeros(2, dtype=torch.int64, device=device)
        self._span_on_host = self.span.numpy() if self.device.type == "cpu" else None

    def __len__(self) -> int:
        return self.ring.written - self.first

    def append(self, steps: Arrays, writer: int = 0) -> None:
        """Add arrays of shape `[steps, copies, ...]`, keyed as in `{group name: view}`."""
        if self.links:
            self.links.add(self.ring.written, len(next(iter(steps.values()))), writer)
        if not self._pools:
            self.ring.append({key: a.reshape(-1, *a.shape[2:]) for key, a in steps.items()})
        else:
            for step in range(len(next(iter(steps.values())))):
                row = {key: array[step] for key, array in steps.items()}
                for key, pool in self._pools.items():
                    self._replace_images(row, key, pool, follows=step > 0 or not self.links)
                self.ring.append(row)
        self.refresh()

    def _replace_images(self, row: Arrays, key: Key, pool: FramePool, follows: bool) -> None:
        next_key = _next(key)
        starts = row[key[0], "is_init"].reshape(self.copies, -1)[:, 0] | (not follows)
        if self.ring.written:
            slot = (self.ring.written - self.copies) % self.max_size
            last = self.ring.columns[next_key][slot : slot + self.copies].numpy(force=True)
            known, depth = (
                [None if s else n for s, n in zip(starts, last, strict=True)],
                last.shape[1],
            )
        else:
            known = [None] * self.copies
            depth = stack_depth(row[key][0], row[next_key][0], pool.agent_dims)
        numbers = map(pool.store, row[key], row[next_key], known, [depth] * self.copies)
        row[key], row[next_key] = map(np.stack, zip(*numbers, strict=True))

    def bytes_needed(self, steps: Arrays) -> int:
        """What the storage takes once it is full of steps like these."""
        total = 0
        for key, array in steps.items():
            if pool := self._pools.get(key):
                image, following = array[0, 0], steps[_next(key)][0, 0]
                depth = stack_depth(image, following, pool.agent_dims)
                total += pool.ring.capacity * image.nbytes // depth + self.max_size * 2 * depth * 8
            elif key not in map(_next, self._pools):
                total += self.max_size * array[0, 0].nbytes
        return total

    def refresh(self) -> None:
        """Drop the rows that were overwritten, or whose frames were."""
        self.first = max(self.first, self.ring.oldest)
        for key, pool in self._pools.items():
            while pool.ring.oldest and len(self):
                slot = self.first % self.max_size
                if self.ring.columns[key][slot : slot + self.copies].min() >= pool.ring.oldest:
                    break
                self.first += self.copies
        if self._span_on_host is None:
            self.span.copy_(torch.tensor((self.first, self.ring.written)))
        else:
            self._span_on_host[:] = self.first, self.ring.written

    def trail(self, rows: Tensor, steps: int) -> Tensor:
        """Each row and the `steps` after it in time, or before it if negative, stored or not."""
        stride = self.copies if steps > 0 else -self.copies
        offsets = stride * torch.arange(abs(steps) + 1, device=rows.device)
        return self.links.follow(rows, offsets, steps) if self.links else rows[..., None] + offsets

    def steps_ahead(self, trail: Tensor, same: Sequence[Key] = ()) -> Tensor:
        """How many steps of a trail follow its first row in one episode, and keep `same`."""
        later = trail[..., 1:]
        follows = self.holds(later) & ~self._starts(later)
        for key in same:
            column = self.ring.columns[key].flatten(1)
            kept = column[later % self.max_size] == column[trail[..., :1] % self.max_size]
            follows = follows & kept.all(-1)
        return _leading(follows)

    def steps_behind(self, trail: Tensor) -> Tensor:
        return _leading(self.holds(trail[..., 1:]) & ~self._starts(trail[..., :-1]))

    def holds(self, rows: Tensor) -> Tensor:
        return (self.span[0] <= rows) & (rows < self.span[1])

    def _starts(self, rows: Tensor) -> Tensor:
        # Not `done`: a resumed env may have started a new episode without ending the last.
        stored = rows.clamp(self.span[0], self.span[1] - 1) % self.max_size
        return self.ring.columns[self._names[0], "is_init"].flatten(1)[:, 0][stored]

    def get(self, index: Any) -> TensorDictBase:
        rows = torch.as_tensor(index, device=self.device)
        slots = last_slots = rows % self.max_size
        if self._n_step > 1:
            trail = self.trail(rows, self._n_step - 1)
            ahead, trail = self.steps_ahead(trail, self._attendances), trail % self.max_size
            last_slots = trail.gather(-1, ahead.unsqueeze(-1)).squeeze(-1)
        batch = TensorDict(batch_size=rows.shape)
        for key, column in self.ring.columns.items():
            value = column[last_slots if key[1] == "next" else slots]
            pool = self._pools.get((key[0], *key[2:]) if key[1] == "next" else key)
            batch[key] = value if pool is None else pool.images(value)
        if self._n_step > 1:
            for name in self._names:
                self._sum_rewards(
                    batch[name], self.ring.columns[name, "next", "reward"], trail, ahead
                )
        return batch

    def _sum_rewards(
        self, view: TensorDictBase, rewards: Tensor, slots: Tensor, ahead: Tensor
    ) -> None:
        total = rewards[slots[..., 0]]
        ahead = ahead.reshape(*ahead.shape, *[1] * (rewards.ndim - 1))
        for step in range(1, self._n_step):
            reward = rewards[slots[..., step]]
            total = total + self._gamma**step * torch.where(step <= ahead, reward, 0)
        view["next", "reward"], view["steps_to_next_obs"] = (
            total,
            (ahead + 1).expand_as(total).clone(),
        )

    def contains(self, item: int) -> bool:
        return self.first <= item < self.ring.written


def _next(key: Key) -> Key:
    return (key[0], "next", *key[1:])


def _leading(flags: Tensor) -> Tensor:
    """How many of the last dimension's flags are set before the first that is not."""
    positions = torch.arange(flags.shape[-1], device=flags.device)
    return torch.where(flags, flags.shape[-1], positions).amin(-1)

"""Images in replay, each stored once."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from torchrl_ext.data.ring import Ring

FRAME = ("frame",)
Images = NDArray[np.uint8]
Numbers = NDArray[np.int64]


def stack_depth(observation: Images, following: Images, axis: int) -> int:
    """Over how many frames along `axis` each next observation is the last one, moved on by one."""
    before, after = np.moveaxis(observation, axis, 0), np.moveaxis(following, axis, 0)
    length = len(before)
    if before.ndim - axis < 3 or (before.ndim - axis == 3 and before.shape[-1] < length):
        return 1  # one grey image, or one with its channels last
    # Three planes are one colour image, even if all are black.
    unit = 3 if before.ndim - axis == 3 and length % 3 == 0 else 1
    kept = after[:-unit]
    # Blank planes match whether or not they are a stack.
    is_stack = kept.size and kept.min() < kept.max() and np.array_equal(before[unit:], kept)
    return length // unit if is_stack else 1


class FramePool:
    """Holds the frames of one image observation. Transitions hold only their numbers.

    An observation shares all its frames with the next observation before it, and a stack shares
    all but one with the stack before it. Frames are compared, never assumed to be shared.
    """

    def __init__(self, ring: Ring, agent_dims: int) -> None:
        self.ring, self.agent_dims = ring, agent_dims

    def store(
        self, observation: Images, following: Images, known: Numbers | None, depth: int
    ) -> tuple[Numbers, Numbers]:
        """Numbers for one copy's step. `known` are those of `observation`, if it is stored."""
        before, after = (
            np.split(image, depth, self.agent_dims) for image in (observation, following)
        )
        if known is None:
            numbers: list[int] = []
            for position, frame in enumerate(before):  # A fresh stack repeats one frame.
                repeats = position > 0 and np.array_equal(frame, before[position - 1])
                numbers.append(numbers[-1] if repeats else self._add(frame))
            known = np.array(numbers)
        shared = [
            number if np.array_equal(old, new) else self._add(new)
            for number, old, new in zip(known[1:], before[1:], after[:-1], strict=True)
        ]
        return known, np.array([*shared, self._add(after[-1])])

    def _add(self, frame: Images) -> int:
        self.ring.append({FRAME: frame[None]})
        return self.ring.written - 1

    def images(self, numbers: Tensor) -> Tensor:
        frames = self.ring.columns[FRAME][numbers % self.ring.capacity]
        axis = numbers.ndim - 1 + self.agent_dims
        return frames.movedim(numbers.ndim - 1, axis).flatten(axis, axis + 1)

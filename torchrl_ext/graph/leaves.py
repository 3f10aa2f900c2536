"""A graph takes plain tensors, so a TensorDict goes in as its leaves."""

from __future__ import annotations

from collections.abc import Sequence

from tensordict import TensorDict, TensorDictBase
from torch import Tensor


def assembled(example: TensorDictBase, leaves: Sequence[Tensor]) -> TensorDictBase:
    """A TensorDict like `example`, of tensors in the order of its `values(True, True)`."""
    return TensorDict(dict(zip(example.keys(True, True), leaves, strict=True)), example.batch_size)

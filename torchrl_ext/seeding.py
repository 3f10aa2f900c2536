"""Independent random streams from one seed."""

from __future__ import annotations

import contextlib
import hashlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchrl.checkpoint import GlobalRNGState

_global_state = GlobalRNGState()


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A seed for one purpose. Unlike `seed + i`, it shares nothing with a neighbouring run."""
    digest = hashlib.blake2b(repr((int(seed), *purpose)).encode(), digest_size=4).digest()
    return int.from_bytes(digest)


def seed_everything(seed: int) -> None:
    random.seed(derive_seed(seed, "python"))
    np.random.seed(derive_seed(seed, "numpy"))
    torch.manual_seed(derive_seed(seed, "torch"))


def random_state() -> dict[str, Any]:
    return _global_state.state_dict()


def set_random_state(state: dict[str, Any]) -> None:
    if len(state.get("torch_cuda", ())) > torch.cuda.device_count():
        state = {name: value for name, value in state.items() if name != "torch_cuda"}
    _global_state.load_state_dict(state)


class RandomStream:
    """A private state for the global generators, for code that can use no others."""

    def __init__(self, seed: int) -> None:
        self.state = random_state()
        with self.active():
            seed_everything(seed)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        outer = random_state()
        set_random_state(self.state)
        try:
            yield
        finally:
            self.state = random_state()
            set_random_state(outer)

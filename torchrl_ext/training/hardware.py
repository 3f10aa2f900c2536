"""The device and the number of threads."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

import torch

from torchrl_ext.errors import UsageError
from torchrl_ext.seeding import random_state, set_random_state

# Minibatch rows times parameters. With less than this to do, a thread costs more than it saves.
_WORK_PER_THREAD = 8_000_000


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise UsageError(f"device={name}, but torch sees {torch.cuda.device_count()} GPUs.")
        torch.cuda.init()  # before seeding, which torch would otherwise put off
        return torch.device(
            "cuda", torch.cuda.current_device() if device.index is None else device.index
        )
    return device


def threads_for(work: int, available: int) -> int:
    return max(1, min(available, 1 + work // _WORK_PER_THREAD))


@contextlib.contextmanager
def tuned_process(device: torch.device) -> Iterator[None]:
    """Settings for the length of a run, put back afterwards for the notebook's sake."""
    threads, random = torch.get_num_threads(), random_state()
    # Each full collection would otherwise walk the million objects that importing torch made.
    gc.freeze()
    try:
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            yield
    finally:
        gc.unfreeze()
        torch.set_num_threads(threads)
        set_random_state(random)

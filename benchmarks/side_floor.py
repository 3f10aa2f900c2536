"""The arithmetic floor: the matrix products of our updates, and nothing else."""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from clock import Clock, Job, answer, instances_of
from side_ours import DRAW
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

import torchrl_ext as tx
from torchrl_ext.graph import cpu
from torchrl_ext.training import Update

aten = torch.ops.aten
_PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten.baddbmm)


class Products(TorchDispatchMode):
    """Keeps the operands of each product, so that their shapes and strides are the real ones."""

    def __init__(self) -> None:
        super().__init__()
        self.operands: list[tuple[Tensor, Tensor]] = []
        self._by_layout: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.overloadpacket in _PRODUCTS:
            left, right = args[-2].detach(), args[-1].detach()
            # Like products share operands, or cache misses would make the floor look higher.
            layout = (left.shape, left.stride(), right.shape, right.stride())
            self.operands.append(self._by_layout.setdefault(layout, (left, right)))
        return func(*args, **kwargs or {})


def record_one_period(job: Job) -> tuple[list[tuple[Tensor, Tensor]], int]:
    """The operands of its products, and its number of updates."""
    updates, products, unrecorded = instances_of(Update), Products(), Update.__call__
    clock = Clock(dataclasses.replace(job, seconds=0), lambda: sum(u.steps for u in updates))

    def recorded(*args: Any, **kwargs: Any) -> Any:
        with products if clock.running else contextlib.nullcontext():
            return unrecorded(*args, **kwargs)

    with mock.patch.object(Update, "__call__", recorded):
        figures = clock.measure(lambda: tx.train(job.recipe, *job.overrides, "compile=false"), DRAW)
    if not products.operands:
        raise RuntimeError("No matrix product ran inside Update.__call__.")
    return products.operands, figures["updates"]


def repeat_for(seconds: float, function: Callable[[], None]) -> tuple[int, float]:
    """The number of calls, and the time that they took."""
    function()
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < seconds:
        function()
        calls += 1
    return calls, time.perf_counter() - start


def measure(job: Job) -> dict[str, Any]:
    operands, updates = record_one_period(job)
    work = [(torch.mm if left.ndim == 2 else torch.bmm, left, right) for left, right in operands]

    def multiply() -> None:
        for product, left, right in work:
            product(left, right)

    cpu.keep_freed_memory()
    # Our graphs leave small products to torch's default backend, so the faster one counts.
    timings = [repeat_for(job.seconds / 2, run) for run in (cpu.on_onednn(multiply), multiply)]
    calls, seconds = max(timings, key=lambda timing: timing[0] / timing[1])
    return {"frames": calls * job.period, "seconds": seconds, "updates": calls * updates}


if __name__ == "__main__":
    answer(measure=measure)

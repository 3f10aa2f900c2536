"""The arithmetic floor: the products and convolutions of a run, and nothing else."""

from __future__ import annotations

import functools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from torchrl_ext.graph import cpu

aten = torch.ops.aten
_PRODUCTS = {aten.mm: torch.mm, aten.addmm: torch.mm, aten.bmm: torch.bmm, aten.baddbmm: torch.bmm}
_WHOLE = (
    *(aten.convolution, aten.convolution_backward),
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten._scaled_dot_product_flash_attention_for_cpu_backward,
)
_SECONDS_EACH = 0.004


class Arithmetic(TorchDispatchMode):
    """Counts the calls of each layout, and keeps real operands for one of them."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = 1
        """How many times the work that follows was really done."""
        self.counts: Counter[str] = Counter()
        self.calls: dict[str, Callable[[], object]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if product := _PRODUCTS.get(func.overloadpacket):
            self._count(product, args[-2:], {})
        elif func.overloadpacket in _WHOLE:
            self._count(func, args, kwargs or {})
        return func(*args, **kwargs or {})

    def seconds(self) -> float:
        cpu.keep_freed_memory()
        return sum(n * _seconds_of(self.calls[key]) for key, n in self.counts.items())

    def _count(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        args = [each.detach() if isinstance(each, Tensor) else each for each in args]
        layouts = [(a.shape, a.stride(), a.dtype) if isinstance(a, Tensor) else a for a in args]
        key = repr((function, layouts))
        self.counts[key] += self.weight
        self.calls.setdefault(key, functools.partial(function, *args, **kwargs))


def _seconds_of(call: Callable[[], object]) -> float:
    def repeat() -> float:
        call()
        calls, start = 0, time.perf_counter()
        while (seconds := time.perf_counter() - start) < _SECONDS_EACH:
            call()
            calls += 1
        return seconds / calls

    # Our graphs leave small products to torch's default backend, so the faster one counts.
    return min(run() for run in (cpu.on_onednn(repeat), repeat) * 2)

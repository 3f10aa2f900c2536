"""How single requests join a batch, and get their own rows of its answer."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from typing import Any, Self

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor

from torchrl_ext.errors import UsageError

_Key = tuple[str, ...]
_Leaf = tuple[_Key, tuple[int, ...], np.dtype]
Layout = tuple[str, tuple[_Leaf, ...]]


class Batch(Future[dict[str, Any]]):
    """Requests of one layout, which share a future: one each would cost more than their rows."""

    def __init__(self, layout: Layout, timeout: float) -> None:
        super().__init__()
        self.set_running_or_notify_cancel()  # so that no request can cancel the others
        (self.method, self._leaves), self._timeout = layout, timeout
        for key, _, dtype in self._leaves:
            _refuse_non_numbers(key[-1], dtype)
        self.requests: list[list[bytes]] = []
        self.version: int | None = None
        turnstile = self._turnstile = threading.Lock()
        turnstile.acquire()
        self.add_done_callback(lambda _: turnstile.release())

    def finished(self, timeout: float | None) -> Self:
        """Each waiter wakes the next. Woken together, they would fight over the interpreter."""
        if not self.done():
            timeout = self._timeout if timeout is None else max(timeout, 0)
            if self._turnstile.acquire(timeout=timeout):
                self._turnstile.release()
            elif not self.done():
                raise TimeoutError(f"{self.method} gave no reply in {timeout:g} s.")
        return self

    def inputs(self, device: torch.device | str) -> TensorDict:
        count, columns = len(self.requests), zip(*self.requests, strict=True)
        tensors = {
            key: torch.from_numpy(np.ndarray((count, *shape), dtype, bytearray().join(column)))
            for (key, shape, dtype), column in zip(self._leaves, columns, strict=True)
        }
        self.requests.clear()  # A reply that is kept must not keep them.
        return TensorDict(tensors, [count], device=device)

    def fail(self, error: BaseException) -> None:
        with contextlib.suppress(InvalidStateError):  # already answered
            self.set_exception(error)


class Reply:
    """A request's future. Its waits end after the runner's `timeout`, unless given another."""

    def __init__(self, batch: Batch, row: int) -> None:
        self.batch, self._row = batch, row

    @property
    def version(self) -> int | None:
        """Once answered, how many times the runner's weights had been replaced."""
        return self.batch.version

    def done(self) -> bool:
        return self.batch.done()

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        return _row(self.batch.finished(timeout).result(), self._row)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return self.batch.finished(timeout).exception()

    def add_done_callback(self, callback: Callable[[Reply], object]) -> None:
        self.batch.add_done_callback(lambda _: callback(self))


def flattened(request: Mapping[str, Any], prefix: _Key = ()) -> tuple[list[_Leaf], list[bytes]]:
    """Copied as bytes: NumPy's own copy of a large array would let another thread in."""
    leaves: list[_Leaf] = []
    contents: list[bytes] = []
    for name in sorted(request.keys()):
        key, value = (*prefix, name), request[name]
        if isinstance(value, Mapping):
            inner = flattened(value, key)
            leaves += inner[0]
            contents += inner[1]
        else:
            array = _as_array(value)
            leaves.append((key, array.shape, array.dtype))
            contents.append(array.tobytes())
    return leaves, contents


def columns_of(output: Mapping[str, Any], count: int) -> dict[str, Any]:
    """Copies, since an output may be a view of the weights."""
    columns: dict[str, Any] = {}
    for name, value in output.items():
        if isinstance(value, Mapping):
            columns[name] = columns_of(value, count)
            continue
        column = columns[name] = _as_array(value).copy()
        _refuse_non_numbers(name, column.dtype)
        if column.shape[:1] != (count,):
            raise UsageError(f"The output '{name}' must have a row for each of {count} requests.")
    return columns


def _row(columns: dict[str, Any], index: int) -> dict[str, Any]:
    return {k: _row(v, index) if isinstance(v, dict) else v[index] for k, v in columns.items()}


def _as_array(value: Any) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)


def _refuse_non_numbers(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise UsageError(f"Requests and replies hold only numbers, and '{name}' does not.")

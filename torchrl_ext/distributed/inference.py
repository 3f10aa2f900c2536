"""Many threads' single requests, answered by batched forward passes."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, InvalidStateError
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor, nn

from torchrl_ext.errors import UsageError, unknown

_Key = tuple[str, ...]
_Layout = tuple[str, tuple[tuple[_Key, tuple[int, ...], np.dtype], ...]]
_SECONDS_TO_CLOSE = 5


class RunnerClosedError(RuntimeError):
    """The runner closed before it answered."""


class Reply(Future[dict[str, Any]]):
    """A future whose waits end after the runner's `timeout`, unless they are given another."""

    version: int | None = None
    """Once answered, how many times the runner's weights had been replaced."""

    def __init__(self, method: str, timeout: float) -> None:
        super().__init__()
        self._method, self._timeout = method, timeout

    def cancel(self) -> bool:
        """A request cannot be taken back."""
        return False

    def result(self, timeout: float | None = None) -> dict[str, Any]:
        if not self.done():
            self.exception(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        timeout = self._timeout if timeout is None else timeout
        try:
            return super().exception(timeout)
        except TimeoutError:
            raise TimeoutError(f"{self._method} gave no reply in {timeout:g} s.") from None


class _Request(NamedTuple):
    arrays: list[np.ndarray]
    reply: Reply


class BatchRunner:
    """Serves `methods` of its own copy of `model`, in evaluation mode, from one thread.

    A method takes a TensorDict with a row for each request, and returns a TensorDict or a dict
    with the same rows. A batch is whatever is waiting, so a lone request waits for no other.
    Replies are dicts of NumPy arrays, which cost an actor far less than tensors do.
    """

    def __init__(
        self,
        model: nn.Module,
        methods: Iterable[str] | str = "forward",
        *,
        device: torch.device | str = "cpu",
        max_batch_size: int = 1024,
        timeout: float = 60.0,
    ) -> None:
        if max_batch_size < 1 or not 0 < timeout < threading.TIMEOUT_MAX:
            raise UsageError("max_batch_size and timeout must be positive and finite.")
        names = [methods] if isinstance(methods, str) else list(methods)
        for name in names:
            if not callable(getattr(model, name, None)):
                raise UsageError(f"{type(model).__name__} has no method '{name}'.")
        self.device, self.max_batch_size, self.timeout = device, max_batch_size, timeout
        self.model = copy.deepcopy(model).to(device).eval()
        self.version = 0
        self._sizes = {name: Counter[int]() for name in names}
        # Only requests of one layout share a batch, so a malformed one fails alone.
        self._waiting: dict[_Layout, list[_Request]] = {}
        self._serving: list[_Request] = []
        self._closed = False
        self._changed, self._weights_lock = threading.Condition(threading.Lock()), threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="BatchRunner", daemon=True)
        self._thread.start()

    def call(self, method: str, request: Mapping[str, Any]) -> Reply:
        """Queue a copy of one unbatched request: tensors, arrays or numbers, perhaps nested."""
        if method not in self._sizes:
            raise unknown("method", method, self._sizes)
        if not isinstance(request, Mapping):
            raise UsageError(f"A request is a dict or a TensorDict, not {type(request).__name__}.")
        leaves = sorted(_leaves(request))
        layout = (method, tuple((key, array.shape, array.dtype) for key, array in leaves))
        reply = Reply(method, self.timeout)
        with self._changed:
            if self._closed:
                raise RunnerClosedError("The runner is closed.")
            self._waiting.setdefault(layout, []).append(_Request([a for _, a in leaves], reply))
            self._changed.notify()
        return reply

    def update_model(self, weights: nn.Module | Mapping[str, Tensor]) -> int:
        """Copy in a model's weights or a state dict, between two batches. Returns their version."""
        state = weights.state_dict() if isinstance(weights, nn.Module) else weights
        own, given = (
            {(key, getattr(value, "shape", None)) for key, value in each.items()}
            for each in (self.model.state_dict(), state)
        )
        if misfits := own ^ given:  # Loading would fail with some weights already replaced.
            raise UsageError(f"The weights do not fit the model, at {min(k for k, _ in misfits)}.")
        if not self._weights_lock.acquire(timeout=self.timeout):
            raise TimeoutError(f"A forward pass has held the weights for {self.timeout:g} s.")
        try:
            self.model.load_state_dict(state)
            self.version += 1
            return self.version
        finally:
            self._weights_lock.release()

    def stats(self, reset: bool = False) -> dict[str, dict[str, float]]:
        """For each method, the batches begun since the start or the last reset."""
        with self._changed:
            counts = {name: sizes.copy() for name, sizes in self._sizes.items()}
            if reset:
                self._sizes = {name: Counter() for name in counts}
        return {
            name: {
                "requests": (requests := sum(size * count for size, count in sizes.items())),
                "batches": sizes.total(),
                "mean_batch_size": requests / (sizes.total() or 1),
                "max_batch_size": max(sizes, default=0),
            }
            for name, sizes in counts.items()
        }

    def close(self) -> None:
        """Fail every request that has no reply yet, even if the model is stuck."""
        with self._changed:
            self._closed = True
            pending = [request for queue in self._waiting.values() for request in queue]
            pending += self._serving
            self._waiting.clear()
            self._changed.notify()
        _fail(pending, RunnerClosedError("The runner closed before it answered."))
        if threading.current_thread() is not self._thread:
            self._thread.join(min(self.timeout, _SECONDS_TO_CLOSE))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _serve(self) -> None:
        while layout := self._take_batch():
            try:
                self._answer(layout, self._serving)
            except BaseException as error:  # Even SystemExit is for the callers to see.
                _fail(self._serving, error)

    def _take_batch(self) -> _Layout | None:
        """Layouts take turns, so a busy method cannot starve another."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            layout = next(iter(self._waiting))
            queue = self._waiting.pop(layout)
            self._serving = queue[: self.max_batch_size]
            if rest := queue[self.max_batch_size :]:
                self._waiting[layout] = rest
            self._sizes[layout[0]][len(self._serving)] += 1
            return layout

    @torch.no_grad()
    def _answer(self, layout: _Layout, requests: list[_Request]) -> None:
        name, leaves = layout
        columns = zip(*(request.arrays for request in requests), strict=True)
        tensors = {
            key: torch.from_numpy(np.array(column))
            for (key, *_), column in zip(leaves, columns, strict=True)
        }
        batch = TensorDict(tensors, [len(requests)], device=self.device)
        with self._weights_lock:
            output = (self.model if name == "forward" else getattr(self.model, name))(batch)
            if not isinstance(output, Mapping):
                kind = type(output).__name__
                raise UsageError(f"{name} must return a TensorDict or a dict, not a {kind}.")
            rows, version = _rows(output, len(requests)), self.version
        for (_, reply), row in zip(requests, rows, strict=True):
            reply.version = version
            with contextlib.suppress(InvalidStateError):  # already failed by `close`
                reply.set_result(row)


def _leaves(request: Mapping[str, Any], prefix: _Key = ()) -> Iterator[tuple[_Key, np.ndarray]]:
    for name, value in request.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, (*prefix, name))
        else:
            yield (*prefix, name), _copied(name, value)


def _rows(output: Mapping[str, Any], count: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{} for _ in range(count)]
    for name, value in output.items():
        column: Any = _rows(value, count) if isinstance(value, Mapping) else _copied(name, value)
        if getattr(column, "ndim", 1) == 0 or len(column) != count:
            raise UsageError(f"The output '{name}' must have a row for each of {count} requests.")
        for row, cell in zip(rows, column, strict=True):
            row[name] = cell
    return rows


def _copied(name: str, value: Any) -> np.ndarray:
    """An actor may reuse its buffer, and an output may be a view of the weights."""
    array = np.array(value.numpy(force=True) if isinstance(value, Tensor) else value)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"Requests and replies hold only numbers, and '{name}' does not.")
    return array


def _fail(requests: Iterable[_Request], error: BaseException) -> None:
    for _, reply in requests:
        with contextlib.suppress(InvalidStateError):  # already answered
            reply.set_exception(error)

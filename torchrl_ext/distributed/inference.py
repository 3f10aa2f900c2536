"""Many threads' single requests, answered by batched forward passes."""

from __future__ import annotations

import copy
import threading
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchrl_ext.distributed.batches import Batch, Layout, Reply, columns_of, flattened
from torchrl_ext.errors import UsageError, unknown

_SECONDS_TO_CLOSE = 5


class RunnerClosedError(RuntimeError):
    """The runner closed before it answered."""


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
        self._waiting: dict[Layout, deque[Batch]] = {}
        self._serving: Batch | None = None
        self._closed = False
        self._lock, self._weights_lock = threading.Lock(), threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._thread = threading.Thread(target=self._serve, name="BatchRunner", daemon=True)
        self._thread.start()

    def call(self, method: str, request: Mapping[str, Any]) -> Reply:
        """Queue a copy of one unbatched request: tensors, arrays or numbers, perhaps nested."""
        if method not in self._sizes:
            raise unknown("method", method, self._sizes)
        if not isinstance(request, Mapping):
            raise UsageError(f"A request is a dict or a TensorDict, not {type(request).__name__}.")
        leaves, contents = flattened(request)
        layout = (method, tuple(leaves))
        with self._lock:
            if self._closed:
                raise RunnerClosedError("The runner is closed.")
            queue = self._waiting.get(layout)
            if queue is None or len(queue[-1].requests) == self.max_batch_size:
                batch = Batch(layout, self.timeout)
                queue = self._waiting.setdefault(layout, deque())
                queue.append(batch)
                self._changed.notify()
            batch = queue[-1]
            batch.requests.append(contents)
            return Reply(batch, len(batch.requests) - 1)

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
        with self._lock:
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
        with self._lock:
            self._closed = True
            pending = [batch for queue in self._waiting.values() for batch in queue]
            self._waiting.clear()
            self._changed.notify()
        for batch in filter(None, [self._serving, *pending]):
            batch.fail(RunnerClosedError("The runner closed before it answered."))
        if threading.current_thread() is not self._thread:
            self._thread.join(min(self.timeout, _SECONDS_TO_CLOSE))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @torch.no_grad()
    def _serve(self) -> None:
        while batch := self._take_batch():
            try:
                batch.set_result(self._answer(batch))
            except BaseException as error:  # Even SystemExit is for the callers to see.
                batch.fail(error)

    def _take_batch(self) -> Batch | None:
        """Layouts take turns, so a busy method cannot starve another."""
        with self._lock:
            self._changed.wait_for(lambda: self._waiting or self._closed)
            if self._closed:
                return None
            layout = next(iter(self._waiting))
            queue = self._waiting.pop(layout)
            batch = self._serving = queue.popleft()
            if queue:
                self._waiting[layout] = queue
            self._sizes[batch.method][len(batch.requests)] += 1
            return batch

    def _answer(self, batch: Batch) -> dict[str, Any]:
        name, count, inputs = batch.method, len(batch.requests), batch.inputs(self.device)
        with self._weights_lock:
            output = (self.model if name == "forward" else getattr(self.model, name))(inputs)
            if not isinstance(output, Mapping):
                kind = type(output).__name__
                raise UsageError(f"{name} must return a TensorDict or a dict, not a {kind}.")
            batch.version = self.version
            return columns_of(output, count)

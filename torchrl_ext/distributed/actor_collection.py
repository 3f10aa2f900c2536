"""The learner's side of its actors."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

import torch
from tensordict import TensorDict
from torch import Tensor, nn

from torchrl_ext.data.collection import Collection, RoundAbandonedError
from torchrl_ext.data.stock_collectors import copies_each
from torchrl_ext.distributed.actor import Kit, Rollout, Start
from torchrl_ext.distributed.transports import LocalProcesses, RayActors, Transport
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.processes import DiedError
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.seeding import derive_seed

_SECONDS_BETWEEN_CHECKS = 0.2
_MOST_FAILURES_IN_A_ROW = 3


class _Request(NamedTuple):
    call: Future[Any]
    frames: int
    deadline: float


class ActorCollection(Collection):
    """A round is `collector.workers` rollouts, each of one actor's share of the copies.

    With `collector.sync`, it has one from each actor, made with the newest weights. Otherwise it
    has the first to arrive, and each actor goes on at once, while the learner works. An actor
    makes a rollout only when asked, which is the back-pressure.
    """

    def __init__(
        self,
        *arguments: Any,
        ray: Mapping[str, Any],
        imports: Sequence[str] = (),
        must_stop: Callable[[], bool] = lambda: False,
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self._imports, self._must_stop = imports, must_stop
        self._count, self.is_ordered = self._config["workers"], self._config["sync"]
        self._share = copies_each(self.copies, self._count)
        if not self.is_ordered:
            self.copies_per_rollout = self._share
        self.transport: Transport = (
            RayActors(ray) if self._config["name"] == "ray" else LocalProcesses(self._count)
        )
        self._scenarios = self.env.episodes.scenarios
        self._tensors: list[Tensor] = []
        self._requests: dict[int, _Request] = {}
        self._launches: Counter[int] = Counter()
        self._failures = [0] * self._count
        self._transform_state: dict[str, Tensor] = {}
        self._lags: list[float] = []
        self._waited, self._since = 0.0, time.monotonic()

    def _fill(self) -> None:
        began = time.monotonic()
        if not self._tensors:
            modules = nn.ModuleList(filter(None, [self.controller, self.appraiser]))
            self._tensors = [*modules.parameters(), *modules.buffers()]
        # Copies, since a request may be sent after the learner has changed the originals.
        weights = [tensor.detach().to("cpu", copy=True).numpy() for tensor in self._tensors]
        self._weights = self.transport.share(weights)
        for index in range(self._count):
            if index not in self._requests:
                self._ask(index, launch=index not in self._launches)
        arrived: list[tuple[int, Rollout]] = []
        while len(arrived) < self._count:
            index = self._next_to_end()
            if rollout := self._receive(index):
                arrived.append((index, rollout))
                if not self.is_ordered:
                    self._ask(index)
        self._assemble(sorted(arrived, key=lambda each: each[0]))
        self._waited += time.monotonic() - began

    def _ask(self, index: int, launch: bool = False) -> None:
        start = self._launch(index) if launch else None
        lesson = self._scenarios.lesson if self._scenarios else 0
        call = self.transport.collect(index, self._weights, self.frames, lesson, start)
        self._requests[index] = _Request(
            call, self.frames, time.monotonic() + self._config["timeout"]
        )

    def _launch(self, index: int) -> Start:
        kit = Kit(
            self._make_env,
            self.policy,
            self.controller,
            self.appraiser,
            self._compiler,
            self.steps,
            self._tensors,
            self.transform_state(),
        ).packed()
        self.transport.launch(index)
        self._launches[index] += 1
        seed = derive_seed(self._seed, "actor", index, self._launches[index], self.frames)
        return Start(kit, self._imports, seed, range(self.copies)[self._rows(index)])

    def _next_to_end(self) -> int:
        """Of the requests that are answered or overdue, the oldest."""
        while not self._must_stop():
            now = time.monotonic()
            for index, request in self._requests.items():
                if request.call.done() or now > request.deadline:
                    return index
            calls = [request.call for request in self._requests.values()]
            wait(calls, _SECONDS_BETWEEN_CHECKS, FIRST_COMPLETED)
        raise RoundAbandonedError

    def _receive(self, index: int) -> Rollout | None:
        """None if the actor had to be replaced."""
        request = self._requests.pop(index)
        try:
            if not request.call.done():
                seconds = self._config["timeout"]
                raise DiedError(f"Actor {index} sent nothing within collector.timeout={seconds} s.")
            rollout = self.transport.result(index, request.call)
        except DiedError as death:
            self._failures[index] += 1
            # Rounds that take whatever arrives can do without some of the actors.
            if (max if self.is_ordered else min)(self._failures) >= _MOST_FAILURES_IN_A_ROW:
                raise UsageError(f"{death} So did those before it, so the run ends.") from None
            notify(f"{death} A new one takes its place.")
            self._ask(index, launch=True)
            return None
        self._failures[index] = 0
        self._lags.append((self.frames - request.frames) / self.frames_per_round)
        return rollout

    def _assemble(self, arrived: Sequence[tuple[int, Rollout]]) -> None:
        if not self._arrays:
            self._allocate(arrived[0][1])
        for place, (index, rollout) in enumerate(arrived):
            rows = self._rows(place)
            for key, array in rollout.views.items():
                self._arrays[key][rows] = array
            if self.priorities is not None:
                self.priorities.numpy()[rows] = rollout.priorities
            self._copy_of_row[rows] = torch.arange(self.copies)[self._rows(index), None]
            self.tally.merge(rollout.tally)
            if self._scenarios:
                self._scenarios.catch_up(*rollout.progress)
            self._transform_state = rollout.transform_state or self._transform_state
        if not self.is_ordered:
            self.arrivals = [(index, self._rows(place)) for place, (index, _) in enumerate(arrived)]

    def _allocate(self, example: Rollout) -> None:
        shape = self.views.batch_size
        columns = {
            key: torch.tensor(array[:1]).expand(*shape, *array.shape[2:]).clone()
            for key, array in example.views.items()
        }
        self._copy_of_row = torch.zeros(shape, dtype=torch.int64)
        if not self.is_ordered:
            columns |= {(group.name, "copy"): self._copy_of_row for group in self.policy.groups}
        self.views.update(TensorDict(columns, shape))
        self._arrays, self._leaves = to_arrays(self.views), list(self.views.values(True, True))
        self.priorities = None if example.priorities is None else torch.zeros(shape)
        self._compiler.modes = example.modes | self._compiler.modes

    def _rows(self, position: int) -> slice:
        return slice(position * self._share, (position + 1) * self._share)

    def take_metrics(self) -> dict[str, float]:
        metrics = super().take_metrics()
        if self._lags:
            metrics["policy_lag"] = sum(self._lags) / len(self._lags)
            metrics["waiting_share"] = self._waited / (time.monotonic() - self._since)
            metrics["actors_replaced"] = self._launches.total() - self._count
        self._lags, self._waited, self._since = [], 0.0, time.monotonic()
        return metrics

    def transform_state(self) -> dict[str, Tensor]:
        return self._transform_state or super().transform_state()

    def close(self) -> None:
        self.transport.close()

"""The two places where actors run: local processes, and Ray."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from torchrl_ext.distributed.actor import Actor, Rollout
from torchrl_ext.distributed.cluster import cluster
from torchrl_ext.envs.processes import (
    SECONDS_TO_CLOSE,
    DiedError,
    Process,
    answer,
    outcome,
    replies,
    stop,
)
from torchrl_ext.errors import UsageError
from torchrl_ext.plain_data import from_config


class Transport(Protocol):
    def launch(self, index: int) -> None:
        """Start an `Actor`, and kill the one that had this index."""

    def share(self, value: Any) -> Any:
        """What to pass in place of a large value that goes to many actors."""

    def collect(self, index: int, *arguments: Any) -> Future[Any]:
        """Call the actor's `collect`. It takes one call at a time."""

    def result(self, index: int, call: Future[Any]) -> Rollout:
        """Of a call that is done. It raises the actor's own error, or `DiedError`."""

    def close(self) -> None: ...


class LocalProcesses:
    """A thread waits on each, so rollouts arrive while the learner works."""

    def __init__(self, count: int) -> None:
        self._processes: dict[int, Process] = {}
        self._threads = ThreadPoolExecutor(count)

    def launch(self, index: int) -> None:
        if index in self._processes:
            stop([self._processes[index]], 0)
        self._processes[index] = Process(Actor, f"actor {index}")

    def share(self, value: Any) -> Any:
        return value

    def collect(self, index: int, *arguments: Any) -> Future[Any]:
        def call(process: Process) -> Rollout:
            process.send("collect", *arguments)
            return replies([process])[0]

        return self._threads.submit(call, self._processes[index])

    def result(self, index: int, call: Future[Any]) -> Rollout:
        return call.result()

    def close(self) -> None:
        stop(list(self._processes.values()))
        self._threads.shutdown()


class RayActors:
    """They belong to this process, so Ray ends them when it ends, however that happens."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._actors: dict[int, Any] = {}
        with contextlib.ExitStack() as cleanup:
            self._ray = cleanup.enter_context(cluster(config))
            # With no CPU reserved, a lost node's actors always find room on the others.
            # Ray spreads evenly only those that reserve something.
            options = {"num_cpus": 0, "memory": 2**28, "scheduling_strategy": "SPREAD"}
            options |= from_config(config["actor_options"])
            try:
                self._kind = self._ray.remote(**options)(_OnRay)
            except (TypeError, ValueError) as error:
                raise UsageError(f"Ray refuses ray.actor_options: {error}") from None
            self._cleanup = cleanup.pop_all()

    def launch(self, index: int) -> None:
        if index in self._actors:
            self._ray.kill(self._actors[index])
        self._actors[index] = self._kind.remote()

    def share(self, value: Any) -> Any:
        return self._ray.put(value)

    def collect(self, index: int, *arguments: Any) -> Future[Any]:
        return self._actors[index].call.remote("collect", *arguments).future()

    def result(self, index: int, call: Future[Any]) -> Rollout:
        try:
            reply = call.result()
        except self._ray.exceptions.RayError as error:
            reason = " ".join(str(error).split())
            raise DiedError(f"Actor {index} died ({type(error).__name__}: {reason})") from None
        return outcome(reply, f"actor {index}")

    def close(self) -> None:
        with self._cleanup:
            actors = list(self._actors.values())
            try:
                closing = [actor.call.remote("close") for actor in actors]
                self._ray.wait(closing, num_returns=len(closing), timeout=SECONDS_TO_CLOSE)
            finally:
                for actor in actors:
                    self._ray.kill(actor)


class _OnRay(Actor):
    def call(self, method: str, *arguments: Any) -> Any:
        return answer(self, method, arguments)

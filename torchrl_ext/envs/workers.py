"""A simulator's copies, shared out among subprocesses."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import cloudpickle
import numpy as np
import torch

from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, joined
from torchrl_ext.errors import UsageError
from torchrl_ext.seeding import derive_seed, random_state, seed_everything, set_random_state

_SECONDS_TO_CLOSE = 3
_SECONDS_BETWEEN_LIFE_CHECKS = 0.5


class Workers(Simulator):
    """Each copy gets the seed that it would get in one process.

    A worker is a new interpreter that, unlike multiprocessing's, does not run the user's script
    again. It leaves when its pipe closes, so it does not outlive a parent that was killed.
    """

    def __init__(
        self, build: Callable[[int], Simulator], copies: int, workers: int, seed: int
    ) -> None:
        try:
            packed = cloudpickle.dumps(build)
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"env.workers must send the env's factory to other processes, but: {error}. "
                "Let the factory create that object itself."
            ) from None
        self._pipes: list[Connection] = []
        self._processes: list[subprocess.Popen[bytes]] = []
        self._stop = weakref.finalize(self, _stop, self._pipes, self._processes)
        shares = np.array_split(np.arange(copies), min(workers, copies))
        for _ in shares:
            self._launch()
        starts = {i: (packed, int(s[0]), len(s), seed) for i, s in enumerate(shares)}
        counts, dialects, limits = zip(*self._ask("start", starts), strict=True)
        self.copies, self.dialect, self.time_limit = sum(counts), dialects[0], limits[0]
        self._rows = [slice(end - n, end) for n, end in zip(counts, np.cumsum(counts), strict=True)]

    def _launch(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            code = f"from {__name__} import serve; serve({theirs.fileno()})"
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent, which saves first.
            )
        self._pipes.append(ours)
        self._processes.append(process)

    def seed(self, seed: int) -> None:
        self._ask_all("seed", seed)

    def reset(self, copies: Indices) -> Arrays:
        own = [copies[(r.start <= copies) & (copies < r.stop)] - r.start for r in self._rows]
        return joined(self._ask("reset", {i: (c,) for i, c in enumerate(own) if len(c)}))

    def step(self, actions: Arrays) -> Arrays:
        keys = [group.key(*key) for group in self.groups for key in group.actions]
        own = {i: ({key: actions[key][rows] for key in keys},) for i, rows in enumerate(self._rows)}
        return joined(self._ask("step", own))

    def state_dict(self) -> Any:
        states = self._ask_all("state_dict")
        return None if any(state["simulator"] is None for state in states) else states

    def load_state_dict(self, state: Any) -> None:
        self._ask("load_state_dict", {index: (own,) for index, own in enumerate(state)})

    def close(self) -> None:
        self._stop()

    def _ask_all(self, method: str, *arguments: Any) -> list[Any]:
        return self._ask(method, dict.fromkeys(range(len(self._pipes)), arguments))

    def _ask(self, method: str, arguments: Mapping[int, tuple[Any, ...]]) -> list[Any]:
        """Call `method` in the workers that have `arguments`, all at once."""
        try:
            for index, own in arguments.items():
                with contextlib.suppress(ConnectionError):  # The wait below finds out why.
                    self._pipes[index].send_bytes(pickle.dumps((method, own)))
            replies: dict[int, Any] = {}
            while waiting := {self._pipes[i]: i for i in arguments if i not in replies}:
                ready = wait(list(waiting), _SECONDS_BETWEEN_LIFE_CHECKS)
                for pipe, index in waiting.items():
                    if pipe in ready:
                        replies[index] = self._receive(index)
                    # A process that the env forked can keep a dead worker's pipe open.
                    elif not ready and self._processes[index].poll() is not None:
                        raise self._death(index)
            return [replies[index] for index in arguments]
        except BaseException:
            self.close()  # The replies still due would be taken for those of the next call.
            raise

    def _receive(self, index: int) -> Any:
        try:
            reply = pickle.loads(self._pipes[index].recv_bytes())
        except (EOFError, ConnectionError):
            raise self._death(index) from None
        if isinstance(reply, _Failure):
            raise reply.error(index)
        return reply

    def _death(self, index: int) -> UsageError:
        self.close()
        status = self._processes[index].returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return UsageError(f"Worker {index} of the env died ({cause}).")


def _stop(pipes: list[Connection], processes: list[subprocess.Popen[bytes]]) -> None:
    for pipe in pipes:
        pipe.close()
    deadline = time.monotonic() + _SECONDS_TO_CLOSE
    for process in processes:
        try:
            process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


class _Failure:
    """An error on its way to the parent. Not every error survives pickling, but its text does."""

    def __init__(self, error: Exception) -> None:
        self._trace, self._packed = "".join(traceback.format_exception(error)), b""
        with contextlib.suppress(Exception):
            self._packed = cloudpickle.dumps(error)

    def error(self, worker: int) -> Exception:
        error: Exception = RuntimeError(self._trace.splitlines()[-1])
        with contextlib.suppress(Exception):
            error = pickle.loads(self._packed)
        error.add_note(f"In worker {worker} of the env:\n{self._trace}")
        return error


class _Worker:
    """A simulator, with the global generators that its envs may draw from."""

    simulator: Simulator | None = None

    def start(self, packed: bytes, first_copy: int, copies: int, seed: int) -> tuple[Any, ...]:
        seed_everything(derive_seed(seed, "worker", first_copy))
        simulator = self.simulator = pickle.loads(packed)(copies)
        simulator.first_copy = first_copy
        self.reset, self.step = simulator.reset, simulator.step
        return simulator.copies, simulator.dialect, simulator.time_limit

    def seed(self, seed: int) -> None:
        assert self.simulator is not None
        seed_everything(self.simulator.seed_of(seed, 0))
        self.simulator.seed(seed)

    def state_dict(self) -> dict[str, Any]:
        assert self.simulator is not None
        return {"simulator": self.simulator.state_dict(), "random": random_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        assert self.simulator is not None
        self.simulator.load_state_dict(state["simulator"])
        set_random_state(state["random"])


def serve(descriptor: int) -> None:
    # A scheduler signals every process of a job. Unlike SIG_IGN, a handler is not inherited.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    os.set_inheritable(descriptor, False)
    torch.set_num_threads(1)
    pipe, worker = Connection(descriptor), _Worker()
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            method, arguments = pickle.loads(pipe.recv_bytes())
            try:
                reply = cloudpickle.dumps(getattr(worker, method)(*arguments))
            except Exception as error:
                reply = pickle.dumps(_Failure(error))
            pipe.send_bytes(reply)
    if worker.simulator is not None:
        worker.simulator.close()

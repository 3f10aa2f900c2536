"""A process that runs jobs one after another, and that a crash of one job does not end."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from joblib.externals import loky
from joblib.externals.loky.process_executor import TerminatedWorkerError
from tqdm import tqdm

from torchrl_ext.definitions import Definitions, packed
from torchrl_ext.errors import Interrupted, UsageError
from torchrl_ext.stopping import StopRequest

_SECONDS_TO_SAVE = 600
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_busy = threading.Lock()


@dataclass(frozen=True)
class Permit:
    """Leave to go on: a lock that a sweep holds until it is asked to stop, ends or is killed."""

    path: Path

    def is_revoked(self, wait: bool = False) -> bool:
        try:
            with self.path.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            return False
        except FileNotFoundError:
            pass
        return True


@contextlib.contextmanager
def supervised() -> Iterator[Permit]:
    """Ctrl-C revokes the permit, and is raised once the block has waited for its jobs to save."""
    with tempfile.NamedTemporaryFile(prefix="torchrl-ext-") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with StopRequest(lambda: fcntl.flock(file, fcntl.LOCK_UN)) as stop:
            try:
                yield Permit(Path(file.name))
            finally:
                if stop.requested:
                    message = "Stopped. To go on, run it again with the same `out`."
                    raise Interrupted(message, stop.signal_name) from None


class Worker:
    """Keeps its process, with all that it has imported and compiled, from one job to the next."""

    def __init__(self, permit: Permit, threads: int) -> None:
        self._permit, self._threads = permit, threads
        self._process: Any = None

    def __call__[Outcome](self, job: Callable[[], Outcome]) -> Outcome:
        if self._permit.is_revoked():
            raise Interrupted("Stopped.")
        if self._process is None:
            variables = dict.fromkeys(_THREAD_VARIABLES, str(self._threads))
            self._process = loky.ProcessPoolExecutor(
                1, initializer=_start, initargs=(self._permit,), env=variables
            )
        try:
            return self._process.submit(run_packed, Definitions(), packed(job)).result()
        except TerminatedWorkerError:
            self.close()
            if self._permit.is_revoked():
                raise Interrupted("Stopped.") from None
            raise UsageError("Its process died, as by a crash or a lack of memory.") from None

    def close(self, kill: bool = False) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.shutdown(kill_workers=kill)


def run_packed(_: Definitions, job: bytes) -> Any:
    """The job is unpacked second, once the modules that it needs are on the import path."""
    with _busy:
        return pickle.loads(job)()


def _start(permit: Permit) -> None:
    def stop_when_revoked() -> None:
        permit.is_revoked(wait=True)
        signal.pthread_kill(main, signal.SIGTERM)
        _busy.acquire(timeout=_SECONDS_TO_SAVE)
        os._exit(1)

    main = threading.get_ident()
    tqdm.set_lock(threading.RLock())  # Its default is a semaphore, which such an exit would leak.
    os.setsid()  # Ctrl-C is for the sweep, which stops its jobs through the permit.
    threading.Thread(target=stop_when_revoked, daemon=True).start()

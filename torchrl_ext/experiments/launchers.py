"""What a job needs under each of Hydra's launchers."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from torchrl_ext.errors import Interrupted, UsageError
from torchrl_ext.experiments.worker import Permit, Worker


def under_joblib[Outcome](permit: Permit, threads: int, job: Callable[[], Outcome]) -> Outcome:
    """Joblib kills all jobs when one of its processes dies, so the job gets one of its own."""
    return _worker(permit, threads)(job)


@functools.cache
def _worker(permit: Permit, threads: int) -> Worker:
    if sweep := multiprocessing.parent_process():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        threading.Thread(target=_end_with, args=(sweep.pid,), daemon=True).start()
    return Worker(permit, threads)


def _end_with(parent: int) -> None:
    """Joblib's processes would outlive a killed sweep for good. The job saves in its own."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)


def under_submitit[Outcome](threads: int, job: Callable[[], Outcome]) -> Outcome:
    """Submitit requeues a job the moment that it is warned. Here the run saves first."""
    from submitit import JobEnvironment

    os.environ.setdefault("OMP_NUM_THREADS", str(threads))
    warning, warned = JobEnvironment._usr_sig(), []
    requeue: Any = signal.getsignal(warning)
    outside_training = signal.getsignal(signal.SIGTERM)

    def save_first(number: int, frame: Any) -> None:
        if signal.getsignal(signal.SIGTERM) == outside_training:
            requeue(number, frame)
        warned.append(number)
        signal.raise_signal(signal.SIGTERM)

    signal.signal(warning, save_first)
    while True:
        try:
            return job()
        except Interrupted:  # After SIGTERM alone, submitit expects a job to go on until warned.
            if warned:
                requeue(warning, None)


@contextlib.contextmanager
def lost_jobs_explained() -> Iterator[None]:
    from submitit.core.utils import UncompletedJobError

    try:
        yield
    except UncompletedJobError as error:
        raise UsageError(
            f"A job was lost, and the others go on. {str(error).splitlines()[0]} Its log is in "
            ".submitit/ in the sweep's folder. Run the sweep again to resume it."
        ) from None

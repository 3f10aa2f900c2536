"""Jobs side by side, in processes on this machine or on Ray."""

from __future__ import annotations

import contextlib
import operator
import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from joblib import cpu_count

from torchrl_ext.errors import UsageError
from torchrl_ext.experiments.worker import Worker, supervised

Execute = Callable[[Callable[[], Any]], Any]


def run_all[Outcome](
    calls: Iterable[Callable[[], Outcome]],
    jobs: int | None = None,
    ray: Mapping[str, Any] | None = None,
) -> list[Outcome]:
    """What each call returns. All of them run, and then the first error is raised.

    Give a call `Definitions(its config)` to hold, so that it finds the envs and models there.
    """
    listed = list(calls)
    waiting, outcomes, errors = iter(enumerate(listed)), {}, {}

    def work(execute: Execute) -> None:
        for index, call in waiting:
            try:
                outcomes[index] = execute(call)
            except Exception as error:
                errors[index] = error

    side_by_side(work, jobs, ray, most=len(listed))
    if errors:
        raise errors[min(errors)]
    return [outcomes[index] for index in range(len(listed))]


def side_by_side(
    work: Callable[[Execute], object], jobs: int | None, ray: Mapping[str, Any] | None, most: int
) -> None:
    """Run `work(execute)` up to `jobs` times at once, by default once for each core.

    Each `execute` makes a call in a process of its own, with its share of the threads. With one
    job and no `ray` config, it makes it in this process.
    """
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}.")
    if ray is None and jobs == 1:
        work(operator.call)
        return
    with contextlib.ExitStack() as cleanup:
        workers: list[Any]
        if ray is None:
            permit, count = cleanup.enter_context(supervised()), min(jobs or cpu_count(), most)
            workers = [Worker(permit, threads_for_each(count)) for _ in range(count)]
        else:
            from torchrl_ext.experiments.on_ray import ray_workers

            workers = cleanup.enter_context(ray_workers(ray, jobs, most))
        threads = cleanup.enter_context(ThreadPoolExecutor(max(len(workers), 1)))
        for worker in workers:
            cleanup.push(lambda kind, *_, own=worker: own.close(kill=kind is not None))
        running = [threads.submit(work, worker) for worker in workers]
        for error in [each.exception() for each in running]:
            if error:
                raise error


def threads_for_each(jobs: int) -> int:
    """An equal share of the cores, or fewer if OMP_NUM_THREADS says so."""
    share, limit = max(cpu_count() // max(jobs, 1), 1), os.environ.get("OMP_NUM_THREADS", "")
    return min(share, int(limit)) if limit.isdecimal() and int(limit) else share

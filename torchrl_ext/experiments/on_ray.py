"""Jobs as Ray tasks."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torchrl_ext.definitions import Definitions, packed
from torchrl_ext.distributed.cluster import cluster
from torchrl_ext.errors import Interrupted, UsageError
from torchrl_ext.experiments.worker import Permit, run_packed, supervised

_RETRIES = 2  # A job whose node is lost resumes on another.


@contextlib.contextmanager
def ray_workers(
    config: Mapping[str, Any], jobs: int | None, most: int
) -> Iterator[list[RayWorker]]:
    """By default, as many as the cluster has room for."""
    options = {"num_cpus": 1, **config["actor_options"]}
    with cluster(config) as ray, supervised() as permit:
        room = int(ray.cluster_resources().get("CPU", 0) // (options["num_cpus"] or 1))
        task = ray.remote(max_retries=_RETRIES, **options)(_outcome_of)
        yield [RayWorker(ray, task, permit) for _ in range(min(jobs or max(room, 1), most))]


class RayWorker:
    def __init__(self, ray: Any, task: Any, permit: Permit) -> None:
        self._ray, self._task, self._permit = ray, task, permit

    def __call__[Outcome](self, job: Callable[[], Outcome]) -> Outcome:
        if self._permit.is_revoked():
            raise Interrupted("Stopped.")
        ray, reference = self._ray, self._task.remote(Definitions(), packed(job))
        is_cancelled = False
        while not ray.wait([reference], timeout=0.2)[0]:
            if not is_cancelled and (is_cancelled := self._permit.is_revoked()):
                ray.cancel(reference)  # It reaches the run as a Ctrl-C.
        try:
            outcome, error = ray.get(reference)
        except ray.exceptions.RayError as lost:
            if self._permit.is_revoked():
                raise Interrupted("Stopped.") from None
            raise UsageError(f"Ray lost it: {str(lost).splitlines()[0]}") from None
        if error is not None:
            raise error
        return outcome

    def close(self, kill: bool = False) -> None:
        """Leaving the cluster ends its tasks."""


def _outcome_of(definitions: Definitions, job: bytes) -> tuple[Any, Exception | None]:
    """Ray would print an error, and wrap it in a type of its own."""
    try:
        return run_packed(definitions, job), None
    except Exception as error:
        error.add_note("On Ray:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return None, error

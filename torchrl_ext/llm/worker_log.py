"""The one record of an env type's workers, which whichever of them is logging goes on with."""

from __future__ import annotations

import hashlib
import json
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from torchrl_ext.config.folders import RUN_FILES
from torchrl_ext.errors import UsageError
from torchrl_ext.llm.hub.messages import Admission
from torchrl_ext.training.files import naming_failures, write_text
from torchrl_ext.training.metrics_log import MetricsLog, read_rows
from torchrl_ext.training.tracking import Tracking, check_installed

_LOCK = ".workers.lock"


def opener(config: Mapping[str, Any], admission: Admission) -> tuple[Callable[[], WorkerLog], Path]:
    """What opens the log, and its folder: `out`, or one inside the trainer's if that is here."""
    trainer, name = admission.trainer, config["name"]
    # The same on every machine and after a resume, so it also names the W&B run.
    record = hashlib.sha256(ascii([trainer.run_id or admission.run_key, name]).encode()).hexdigest()
    record, run_dir = record[:16], Path(trainer.checkpoint_dir).parent
    if config["out"]:
        folder = Path(config["out"]).expanduser().absolute()
    elif trainer.checkpoint_dir and (run_dir / "config.yaml").is_file():
        folder = run_dir / "workers" / name
    else:
        folder = Path("runs", f"workers-{record[:8]}", name).absolute()
    check_installed(config["logger"]["name"])
    _claim(folder, record)
    return partial(WorkerLog, config, folder, record, trainer.batch_size), folder


def _claim(folder: Path, record: str) -> None:
    marker, taken = folder / "workers.json", f"{folder} holds another run. Choose another out=."
    # Looked for first, since another worker writes the marker before it writes these.
    if any((folder / name).exists() for name in RUN_FILES) and not marker.exists():
        raise UsageError(taken)
    with naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with naming_failures(folder), FileLock(folder / _LOCK):
        if not marker.exists():
            write_text(marker, json.dumps({"record": record}))
        if json.loads(marker.read_bytes())["record"] != record:
            raise UsageError(taken)


class WorkerLog:
    """`metrics.csv` and the configured tracker. A step counts as `batch_size` frames."""

    def __init__(
        self, config: Mapping[str, Any], folder: Path, record: str, batch_size: int
    ) -> None:
        self._path, self._batch_size = folder / "metrics.csv", batch_size
        self._lock, self._size = FileLock(folder / _LOCK, timeout=60), -1
        self._last: int | None = None
        frames = (self.last_step() or 0) * batch_size
        self._tracking = Tracking(config, folder, {"wandb": record}, frames)

    def last_step(self) -> int | None:
        with self._lock:
            self._catch_up()
        return self._last

    def write(self, step: int, row: Mapping[str, float]) -> None:
        frames, row = step * self._batch_size, {"step": step, **row}
        with self._lock:
            self._catch_up()
            if self._last is not None and step <= self._last:
                return
            self._tracking.log(frames, row)
            self._log.add(frames, row)
            self._last, self._size = step, self._path.stat().st_size

    def close(self) -> None:
        self._tracking.close(None)

    def _catch_up(self) -> None:
        """An instance that had only stalled may find that another has written in the meantime."""
        if (self._path.stat().st_size if self._path.exists() else 0) != self._size:
            self._log, rows = MetricsLog(self._path, sys.maxsize), read_rows(self._path)
            self._last = int(rows[-1]["step"]) if rows else None
            self._size = self._path.stat().st_size if self._path.exists() else 0

"""The one record of an env type's metrics, which whichever instance is logging goes on with."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock


class SharedLog:
    """`folder/ENV_TYPE-RUN_KEY.jsonl`, and a W&B run if given options for `wandb.init`."""

    def __init__(
        self, folder: Path, run_key: str, env_type: str, wandb: Mapping[str, Any] | None = None
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{quote(f'{env_type}-{run_key}', safe='')}.jsonl"
        self._lock = FileLock(self.path.with_suffix(".lock"), timeout=30)
        self._bytes_read = 0
        self._last_in_file: int | None = None
        self._run = None
        if wandb is not None:
            from wandb import init

            run_id = hashlib.sha256(self.path.name.encode()).hexdigest()[:16]
            options = {"name": env_type, "dir": folder, "reinit": "create_new", **wandb}
            self._run = init(**options | {"id": run_id, "resume": "allow"})

    def last_step(self) -> int | None:
        with self._lock:
            self._catch_up()
        if self._run is not None and self._run.resumed:
            # A killed instance may have written rows to its file that it never uploaded.
            return self._run.step - 1
        return self._last_in_file

    def write(self, step: int, row: Mapping[str, float]) -> None:
        with self._lock:
            self._catch_up()
            if self._last_in_file is None or step > self._last_in_file:
                with self.path.open("a", encoding="utf-8") as file:
                    file.write(json.dumps({"step": step, **row}) + "\n")
        if self._run is not None:
            self._run.log(dict(row), step=step, commit=True)

    def close(self) -> None:
        if self._run is not None:
            self._run.finish()

    def _catch_up(self) -> None:
        """Reads what any instance has added, and removes a line that a kill cut short."""
        with self.path.open("a+b") as file:
            file.seek(self._bytes_read)
            for line in file:
                if not line.endswith(b"\n"):
                    file.truncate(self._bytes_read)
                    break
                self._last_in_file = json.loads(line)["step"]
                self._bytes_read += len(line)

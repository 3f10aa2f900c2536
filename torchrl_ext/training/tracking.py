"""The configured tracker, kept at arm's length: no outage of it stops or slows training."""

from __future__ import annotations

import importlib.util
import json
import queue
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from torchrl_ext.errors import UsageError, missing_extra, notify
from torchrl_ext.training.checkpoints import Checkpoints
from torchrl_ext.training.files import write_text
from torchrl_ext.training.trackers import SECONDS_TO_FINISH, TRACKERS, Tracker


def check_installed(logger: str) -> None:
    if logger != "local" and not importlib.util.find_spec(logger):
        raise missing_extra(f"logger={logger}", logger)


class Tracking:
    """The run's id at each tracker is in its folder, or else in a checkpoint's `run_ids`."""

    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_ids: Mapping[str, Any], frames: int
    ) -> None:
        self._name, self._dir, self._frames = config["logger"]["name"], run_dir, frames
        self._wants_video, self._failed = config["logger"]["video"], False
        self._sends_agent = "env" in config  # A language model's checkpoint takes gigabytes.
        self._tracker: Tracker | None = None
        if self._name == "local":
            return
        check_installed(self._name)
        file = run_dir / "trackers.json"
        ids = json.loads(file.read_bytes()) if file.exists() else dict(run_ids)
        try:
            self._tracker = TRACKERS[self._name](config, run_dir, ids.get(self._name), frames)
        except (TypeError, ValueError) as error:
            raise UsageError(f"logger={self._name} refuses its logger.kwargs: {error}") from None
        except Exception as error:
            self._report(error)
            return
        write_text(file, json.dumps(ids | {self._name: self._tracker.run_id}))
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._send, daemon=True)
        self._thread.start()

    def log(self, frames: int, metrics: Mapping[str, float]) -> None:
        if self._tracker:
            self._frames = frames
            self._calls.put(partial(self._tracker.log, frames, metrics))

    def close(self, error: BaseException | None) -> None:
        if not self._tracker:
            return
        try:
            if error is None and self._sends_agent and self._tracker.takes_files:
                agent = Checkpoints(self._dir).paths()[0]
                self._calls.put(partial(self._tracker.attach, self._frames, agent, self._video()))
        finally:
            self._calls.put(partial(self._tracker.close, error))
            self._calls.put(None)
            self._thread.join(SECONDS_TO_FINISH + 10)
        if self._thread.is_alive():
            self._report("it does not answer")

    def _video(self) -> Path | None:
        from torchrl_ext.training.video import record_video

        try:
            return record_video(self._dir) if self._wants_video else None
        except Exception as error:
            notify(f"logger={self._name} gets no video: {error}")
            return None

    def _send(self) -> None:
        while call := self._calls.get():
            try:
                call()
            except Exception as error:
                self._report(error)

    def _report(self, cause: object) -> None:
        if not self._failed:
            notify(f"logger={self._name} failed ({cause}). metrics.csv still gets every row.")
        self._failed = True

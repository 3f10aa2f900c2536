"""Ctrl-C and SIGTERM as requests to stop at the end of the round."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any, Self

_ECHO_SECONDS = 1.0


class StopRequest:
    """Only a second, later Ctrl-C gives up the checkpoint.

    `timeout` and wrapper scripts deliver one signal twice, to the process and to its group.
    TorchRL's `StopOnSignal` would take that for two, and a sweep would wait for its import.
    """

    def __init__(self, on_request: Callable[[], object] = lambda: None) -> None:
        self.signal_name = ""
        self._on_request, self._first_at = on_request, 0.0
        self._outer: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return bool(self.signal_name)

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._outer = {n: signal.signal(n, self) for n in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._outer.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def __call__(self, signal_number: int, frame: Any) -> None:
        if not self.requested:
            self._first_at, self.signal_name = time.monotonic(), signal.Signals(signal_number).name
            self._on_request()
            if multiprocessing.parent_process():  # A job leaves it to its sweep to say so.
                return
            # Not `print`: the signal may have come inside one, or ended the reader of the pipe.
            with contextlib.suppress(OSError):
                os.write(2, b"\nSaving after this round. Another Ctrl-C stops without saving.\n")
        elif signal_number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

"""Ctrl-C and SIGTERM as requests to stop at the end of the round."""

from __future__ import annotations

import contextlib
import os
import signal
import time
from typing import Any

from torchrl.checkpoint import StopOnSignal

_ECHO_SECONDS = 1.0


class StopRequest(StopOnSignal):
    """Only a second, later Ctrl-C gives up the checkpoint.

    `timeout` and wrapper scripts deliver one signal twice, to the process and to its group.
    """

    _first_at = 0.0

    def __call__(self, signal_number: int, frame: Any) -> None:
        if not self.requested:
            self._first_at, self.signal_name = time.monotonic(), signal.Signals(signal_number).name
            # Not `print`: the signal may have come inside one, or ended the reader of the pipe.
            with contextlib.suppress(OSError):
                os.write(2, b"\nSaving after this round. Another Ctrl-C stops without saving.\n")
        elif signal_number == signal.SIGINT and time.monotonic() - self._first_at > _ECHO_SECONDS:
            raise KeyboardInterrupt

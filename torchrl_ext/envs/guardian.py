"""Runs a command until standard input closes, as it does however the parent dies.

It is run by its path, as the leader of a new process group, and needs only the standard library.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable

SECONDS_TO_STOP = 10


def main(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.
    # What the command starts inherits this pipe, which closes as the last of them ends.
    all_ended, inherited = os.pipe()
    child = subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=sys.stderr, pass_fds=[inherited]
    )
    os.close(inherited)
    must_stop = threading.Event()

    def report_end() -> None:
        with contextlib.suppress(OSError):
            print(child.wait(), flush=True)

    def stop_after(wait: Callable[[], object]) -> None:
        wait()
        must_stop.set()

    watchers = [
        threading.Thread(target=stop_after, args=[wait], daemon=True)
        for wait in (report_end, sys.stdin.buffer.read)
    ]
    for watcher in watchers:
        watcher.start()
    must_stop.wait()
    os.killpg(0, signal.SIGTERM)
    # A shell script ends at once, while the `docker run` in it has yet to stop its container.
    deadline = time.monotonic() + SECONDS_TO_STOP
    select.select([all_ended], [], [], SECONDS_TO_STOP)
    watchers[0].join(deadline - time.monotonic())
    os.killpg(0, signal.SIGKILL)  # Whatever is left, and this process.


if __name__ == "__main__":
    main(sys.argv[1:])

"""Runs a command until standard input closes, as it does however the parent dies.

It is run by its path, as the leader of a new process group, and needs only the standard library.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

SECONDS_TO_STOP = 10


def main(command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # Unlike SIG_IGN, a handler is not inherited.
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sys.stderr)

    def stop_with_parent() -> None:
        sys.stdin.buffer.read()
        os.killpg(0, signal.SIGTERM)
        time.sleep(SECONDS_TO_STOP)
        child.kill()

    threading.Thread(target=stop_with_parent, daemon=True).start()
    status = child.wait()
    with contextlib.suppress(OSError):
        print(status, flush=True)
    os.killpg(0, signal.SIGKILL)  # Whatever the command has left behind, and this process.


if __name__ == "__main__":
    main(sys.argv[1:])

"""Times its parent's calls of an env. A thread could not, while native code holds the GIL.

It is run by its path, so that it starts at once. Its standard input is memory that both share.
"""

import mmap
import os
import sys
import time

# The number of the call in progress, or 0, and that of the last call that took too long.
CALL, OVERDUE, SIZE = 0, 1, 16


def main(parent: int, seconds: float, seconds_to_give_up: float, alarm: int, message: str) -> None:
    slots, tick = memoryview(mmap.mmap(0, SIZE)).cast("q"), min(seconds / 10, 0.25)
    call, waited = 0, 0.0  # It counts ticks, so the time that a machine sleeps is left out.
    while os.getppid() == parent:
        before, call = call, slots[CALL]
        waited = waited + tick if 0 < call == before and not _is_stopped(parent) else 0.0
        if waited >= seconds and slots[OVERDUE] != call:
            slots[OVERDUE] = call
            os.kill(parent, alarm)
        if waited >= seconds + seconds_to_give_up:
            try:
                print(f"Error: {message} It ignored an interruption, so", end="", file=sys.stderr)
                print(" the process is killed. A run can be resumed.", file=sys.stderr, flush=True)
            finally:
                os.kill(parent, 9)
            return
        time.sleep(tick)


def _is_stopped(process: int) -> bool:
    """By Ctrl-Z, a scheduler or a native debugger."""
    import psutil

    try:
        status = psutil.Process(process).status()
    except psutil.NoSuchProcess:
        return True
    return status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)


if __name__ == "__main__":
    main(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3]), int(sys.argv[4]), sys.argv[5])

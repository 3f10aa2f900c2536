"""A limit on how long one call of an env may take."""

from __future__ import annotations

import contextlib
import mmap
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import IO

from torchrl_ext.envs import timekeeper
from torchrl_ext.envs.timekeeper import CALL, OVERDUE
from torchrl_ext.errors import UsageError

SECONDS_TO_GIVE_UP = 30.0
_STANDARD_LIBRARY, _PACKAGE = sysconfig.get_path("stdlib"), str(Path(__file__).parents[1])


class _Overdue(BaseException):
    """No `Exception`, so that an env which retries on any error cannot swallow it."""


class _Calls(threading.local):
    """`with env_call:` goes around each call into an env. A thread's nested calls count as one."""

    def __init__(self) -> None:
        self.slots: memoryview | list[int] = [0, 0]
        self._depth = self._count = 0

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self.start_anew()

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.slots[CALL] = 0
            if kind is _Overdue:
                raise UsageError(str(error)) from None

    def start_anew(self) -> None:
        self.slots[CALL] = self._count = self._count + 1


env_call = _Calls()


@contextlib.contextmanager
def watching(seconds: float | None, section: str = "env") -> Iterator[None]:
    """An `env_call` that lasts longer raises a `UsageError`, unless a debugger has paused it.

    Only the main thread can be interrupted, so no other is watched.
    """
    is_main = os.name == "posix" and threading.current_thread() is threading.main_thread()
    if seconds is None or not is_main or isinstance(env_call.slots, memoryview):
        yield
        return
    message = f"The {section} did not answer within {section}.timeout={seconds:g} s."

    def interrupt(_: int, frame: FrameType | None) -> None:
        if 0 < env_call.slots[CALL] == env_call.slots[OVERDUE]:
            stack = traceback.extract_stack(frame)
            if not _is_debugged(stack):
                raise _Overdue(f"{message}{_place(stack)} If it is only slow, raise that limit.")
            env_call.start_anew()

    with contextlib.ExitStack() as cleanup:
        outer = signal.signal(signal.SIGVTALRM, interrupt)
        cleanup.callback(signal.signal, signal.SIGVTALRM, outer or signal.SIG_DFL)
        cleanup.enter_context(_timed(seconds, message))
        yield


@contextlib.contextmanager
def _timed(seconds: float, message: str) -> Iterator[None]:
    with _file_in_memory() as file:
        os.write(file.fileno(), bytes(timekeeper.SIZE))
        slots = memoryview(mmap.mmap(file.fileno(), timekeeper.SIZE)).cast("q")
        limits = map(str, (os.getpid(), seconds, SECONDS_TO_GIVE_UP, signal.SIGVTALRM.value))
        keeper = subprocess.Popen(
            [sys.executable, "-P", "-S", timekeeper.__file__, *limits, message],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=file,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the run.
        )
    env_call.slots = slots
    try:
        yield
    finally:
        keeper.kill()
        keeper.wait()
        env_call.slots = [0, 0]


def _file_in_memory() -> IO[bytes]:
    """A write to a mapped file can kill the process once its disk is full."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("env calls"), "r+b")
    return tempfile.TemporaryFile()


def _is_debugged(stack: traceback.StackSummary) -> bool:
    """pdb and its kin wait inside `bdb`. An IDE's debugger may have paused a worker instead."""
    ide = sys.modules.get("pydevd")
    is_paused = any(Path(frame.filename).name == "bdb.py" for frame in stack)
    return is_paused or bool(ide and ide.get_global_debugger())


def _place(stack: traceback.StackSummary) -> str:
    """The innermost line of the env's own code, if that runs in this process."""
    for frame in reversed(stack):
        if frame.filename.startswith(_PACKAGE):
            break
        if not frame.filename.startswith(_STANDARD_LIBRARY) or "-packages" in frame.filename:
            return f" It was in {frame.name}, at {frame.filename}:{frame.lineno}."
    return ""


if os.name == "posix":  # A process that an env forks must not write into its parent's slots.
    os.register_at_fork(after_in_child=lambda: setattr(env_call, "slots", [0, 0]))

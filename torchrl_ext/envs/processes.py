"""An object in a process of its own, whose methods are called through a pipe."""

from __future__ import annotations

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle
import torch

from torchrl_ext.errors import UsageError

SECONDS_TO_CLOSE = 3
_SECONDS_BETWEEN_LIFE_CHECKS = 0.5


class DiedError(UsageError):
    """A process ended, or was cut off, without raising an error of its own."""


class Process:
    """Holds a `kind()`, which has a `close`. `title` names it in errors.

    It is a new interpreter that, unlike multiprocessing's, does not run the user's script again.
    It does not outlive a parent that was killed.
    """

    def __init__(self, kind: type, title: str) -> None:
        self.title, self._was_killed = title, False
        self._socket, theirs = socket.socketpair()
        self.pipe = Connection(os.dup(self._socket.fileno()))
        with theirs:
            code = (
                f"from {__name__} import serve; from {kind.__module__} import {kind.__name__}; "
                f"serve({kind.__name__}(), {theirs.fileno()}, {os.getpid()})"
            )
            self.child = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent, which saves first.
            )

    def send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(ConnectionError):  # Waiting for the reply finds out why.
            self.pipe.send_bytes(pickle.dumps((method, arguments)))

    def receive(self) -> Any:
        try:
            reply = self.pipe.recv_bytes()
        except (EOFError, OSError):
            raise self.death() from None
        return outcome(pickle.loads(reply), self.title)

    def hang_up(self) -> None:
        """Unlike closing the pipe, this also wakes a thread that is waiting on it."""
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def kill_unless_closed(self) -> None:
        """With its process group, which holds any simulator that its envs have started."""
        if self.child.poll() != 0 and not self._was_killed:  # Later, the id could be another's.
            self._was_killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()

    def death(self) -> DiedError:
        stop([self])
        status = self.child.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return DiedError(f"{self.title.capitalize()} died ({cause}).")


def replies(processes: Sequence[Process]) -> list[Any]:
    """One from each. The first to fail raises, whatever the others are doing."""
    found: dict[Process, Any] = {}
    while waiting := [process for process in processes if process not in found]:
        ready = wait([process.pipe for process in waiting], _SECONDS_BETWEEN_LIFE_CHECKS)
        for process in waiting:
            if process.pipe in ready:
                found[process] = process.receive()
            # A process that it forked can keep a dead one's pipe open.
            elif not ready and process.child.poll() is not None:
                raise process.death()
    return [found[process] for process in processes]


def stop(processes: Sequence[Process], seconds: float = SECONDS_TO_CLOSE) -> None:
    for process in processes:
        process.hang_up()
    deadline = time.monotonic() + seconds
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.child.wait(max(deadline - time.monotonic(), 0))
        process.kill_unless_closed()


class _Failure:
    """An error on its way to the caller. Not every error survives pickling, but its text does."""

    def __init__(self, error: Exception) -> None:
        self._trace, self._packed = "".join(traceback.format_exception(error)), b""
        with contextlib.suppress(Exception):
            self._packed = cloudpickle.dumps(error)

    def error(self, title: str) -> Exception:
        error: Exception = RuntimeError(self._trace.splitlines()[-1])
        with contextlib.suppress(Exception):
            error = pickle.loads(self._packed)
        error.add_note(f"In {title}:\n{self._trace}")
        return error


def answer(target: object, method: str, arguments: Sequence[Any]) -> Any:
    """The method's result or its error, which `outcome` tells apart in the calling process."""
    try:
        return getattr(target, method)(*arguments)
    except Exception as error:
        return _Failure(error)


def outcome(reply: Any, title: str) -> Any:
    if isinstance(reply, _Failure):
        raise reply.error(title)
    return reply


def serve(target: Any, descriptor: int, parent: int) -> None:
    # A scheduler signals every process of a job. Unlike SIG_IGN, a handler is not inherited.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    os.set_inheritable(descriptor, False)
    torch.set_num_threads(1)
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    pipe = Connection(descriptor)
    with contextlib.suppress(EOFError, OSError):
        while True:
            reply = answer(target, *pickle.loads(pipe.recv_bytes()))
            try:
                packed = cloudpickle.dumps(reply)
            except Exception as error:
                packed = pickle.dumps(_Failure(error))
            pipe.send_bytes(packed)
    target.close()


def _end_with(parent: int) -> None:
    """For a process that is stuck in a call, and so never sees its pipe close."""
    while os.getppid() == parent:
        time.sleep(_SECONDS_BETWEEN_LIFE_CHECKS)
    time.sleep(SECONDS_TO_CLOSE)
    os.killpg(os.getpid(), signal.SIGKILL)

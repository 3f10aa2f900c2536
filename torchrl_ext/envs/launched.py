"""A server that the trainer starts from a command line, and that never outlives it."""

from __future__ import annotations

import os
import shlex
import shutil
import socket
import subprocess
import sys
import weakref
from collections.abc import Sequence
from typing import Any

from torchrl_ext.access import TOKEN_VARIABLE
from torchrl_ext.envs import guardian
from torchrl_ext.envs.wire import PORT_VARIABLE
from torchrl_ext.errors import UsageError, notify

Command = str | Sequence[str]


class Launched:
    """Training and evaluation share one, and the last of them to `release` it stops it."""

    def __init__(self, command: Command, host: str, port: int) -> None:
        try:
            self._words = shlex.split(command) if isinstance(command, str) else [*map(str, command)]
        except (TypeError, ValueError) as error:
            raise UsageError(f"env.kwargs.command cannot be read: {error}.") from None
        token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if any(TOKEN_VARIABLE + "=" in w or (token and token in w) for w in self._words):
            raise UsageError(
                f"env.kwargs.command would be saved with its token. It inherits {TOKEN_VARIABLE}."
            )
        if not (self._words and shutil.which(self._words[0])):
            raise UsageError(f"env.kwargs.command: there is no program {self._words[:1]}.")
        self._host, self._asked_port, self.port = host, port, port
        self._process: subprocess.Popen[bytes] | None = None
        self._users = 0
        self.has_answered = False

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process, such as an actor's, starts a server of its own."""
        return Launched, (self._words, self._host, 0)

    def acquire(self) -> None:
        if not self._users:
            self.port = _free_port(self._host, self._asked_port)
            self._start()
        self._users += 1

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            self.stop()

    def revive(self) -> None:
        """Start it again if it has ended, unless it ended before it ever answered."""
        if self._process is not None and self._process.poll() is not None:
            status = self._stop()
            if not self.has_answered:
                raise UsageError(
                    f"env.kwargs.command ended with status {status} before it served on port "
                    f"{self.port}. It must keep running, so leave out & and docker's -d."
                )
            self._process = None
        if self._process is None:
            self._start()

    def stop(self) -> None:
        if self._process is not None:
            self._stop()
            self._process = None

    def _start(self) -> None:
        words = [word.replace("{port}", str(self.port)) for word in self._words]
        notify(f"Starting the simulator on port {self.port}: {shlex.join(words)}")
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", guardian.__file__, *words],
            env=os.environ | {PORT_VARIABLE: str(self.port)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the trainer, which saves first.
        )
        self._stop = weakref.finalize(self, _status_once_stopped, self._process)
        self.has_answered = False


def _status_once_stopped(process: subprocess.Popen[bytes]) -> str:
    return process.communicate()[0].decode().strip() or "unknown"


def _free_port(host: str, port: int) -> int:
    """Another server on this port would be taken for the one that is being started."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.create_server((host, port), family=family) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise UsageError(
            f"env.kwargs.command cannot serve at {host}:{port} ({os.strerror(error.errno or 0)}). "
            "env.id=http://127.0.0.1:0 takes any free port of this machine."
        ) from None

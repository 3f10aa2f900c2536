"""Runs of `torchrl-ext train` in processes of their own, and what can befall them there.

Each is forked from a server that has imported this module, and so starts in milliseconds.
"""

import contextlib
import itertools
import math
import multiprocessing
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import time
import traceback
from fnmatch import fnmatch
from multiprocessing import forkserver
from multiprocessing.connection import wait
from pathlib import Path
from unittest import mock

from run_tools import logged_frames

from torchrl_ext import cli

_PATIENCE = 180
_FORKS = multiprocessing.get_context("forkserver")


@contextlib.contextmanager
def server(families):
    _FORKS.set_forkserver_preload([__name__, "victims_warm_up"])
    with mock.patch.dict(os.environ, FAMILIES=",".join(families)):
        forkserver.ensure_running()
    yield
    forkserver._forkserver._stop()


class Victim:
    """`fate()` is called in the process, before the command."""

    def __init__(self, arguments, fate=None):
        self.output, theirs = _FORKS.Pipe(duplex=False)
        self.process = _FORKS.Process(target=_live, args=(arguments, fate, theirs))
        with theirs:
            self.process.start()

    def end(self):
        """Its exit status and what it said. An orphan would hold its standard error open."""
        said = b""
        try:
            while True:
                assert wait([self.output], _PATIENCE), f"It hangs, or left an orphan. {said}"
                if not (more := os.read(self.output.fileno(), 1 << 16)):
                    self.process.join(_PATIENCE)
                    return self.process.exitcode, said.decode()
                said += more
        finally:
            self.output.close()
            self.process.kill()


def _live(arguments, fate, output):
    multiprocessing.process._parent_process = None  # It is to behave as a command does.
    for descriptor in (1, 2):
        os.dup2(output.fileno(), descriptor)
    with mock.patch("torchrl_ext.envs.processes.subprocess", wraps=subprocess) as patched:
        patched.configure_mock(Popen=_Forked, TimeoutExpired=subprocess.TimeoutExpired)
        if fate:
            fate()
        cli.main(["train", *arguments])


class _Forked(subprocess.Popen):
    """A worker or an actor, which runs its usual code but need not import torch again."""

    def __init__(self, command, pass_fds, **_):
        self._code, self._kept = command[-1], {0, 1, 2, *pass_fds}
        super().__init__(command)

    def _execute_child(self, *_):
        self.pid, self._child_created = os.fork(), True
        if self.pid == 0:
            try:
                os.setsid()
                nothing = os.open(os.devnull, os.O_RDWR)
                for descriptor in {
                    int(file.name) for file in Path("/dev/fd").iterdir()
                } - self._kept:
                    os.dup2(nothing, descriptor)
                exec(self._code, {})
            finally:
                os._exit(0)


def _on_change(folder, react):
    """`react(action, path)` before a file in `folder` is opened to write, moved or removed."""
    folder, process = Path(folder).absolute(), os.getpid()

    def hook(event, arguments):
        writes = event == "open" and arguments[2] & os.O_WRONLY
        if writes or event in ("os.rename", "os.remove"):
            path = Path(str(arguments[0]))
            if path.is_relative_to(folder) and path.name != ".lock" and os.getpid() == process:
                react(event.removeprefix("os."), path)

    sys.addaudithook(hook)


def listing_changes(folder):
    _on_change(folder, lambda action, path: print("change", action, os.path.relpath(path, folder)))


def killed(folder, changes, seconds=0, kind="*"):
    """After that many `changes` of a `kind` to the folder, and `seconds` more of CPU time."""
    counter = itertools.count()

    def kill(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def react(action, path):
        if fnmatch(f"{action} {path}", kind) and next(counter) == changes:
            if seconds:
                signal.signal(signal.SIGPROF, kill)
                signal.setitimer(signal.ITIMER_PROF, seconds)
            else:
                if action == "rename" and path.suffix == ".partial":
                    os.truncate(path, path.stat().st_size // 2)
                kill()

    _on_change(folder, react)


def out_of_room(folder, name, room=3):
    """From the opening of `name` to the next change, the kernel refuses over `room` bytes."""

    def react(action, path):
        size = most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        if action == "open" and path == Path(folder, name).absolute():
            size = room + (path.stat().st_size if path.exists() else 0)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, most))

    _on_change(folder, react)


def held_until(folder, file):
    """It makes no change to the folder while there is no such file."""

    def react(*_):
        while not Path(file).exists():
            time.sleep(0.05)

    _on_change(folder, react)


def failing(folder, inner, frames, step, how, in_evaluation):
    """The method `step` fails, in or outside evaluation, once `inner` has logged `frames`."""
    original, folder = pkgutil.resolve_name(step), folder / inner

    def spoiled(*arguments):
        outcome = original(*arguments)
        # A forked worker keeps the stack of the call that started it.
        callers = {frame.f_code.co_name for frame, _ in traceback.walk_stack(None)}
        is_due = Path(folder, "metrics.csv").exists() and frames in logged_frames(folder)
        if is_due and in_evaluation == ("_evaluate" in callers):
            if how == "raises":
                raise ZeroDivisionError("the reactor melted")
            while how == "hangs":
                time.sleep(1)
            return _with_nan(outcome, in_reward=how == "pays NaN")
        return outcome

    mock.patch(step, spoiled).start()


def _with_nan(outcome, in_reward):
    """In what a Gymnasium env shows, unless `in_reward`. In the reward of any other."""
    if isinstance(outcome, dict):
        return {key: own * math.nan if "reward" in key else own for key, own in outcome.items()}
    if isinstance(outcome, float):
        return math.nan
    observation, reward, *rest = outcome
    return (observation, math.nan, *rest) if in_reward else (observation * math.nan, reward, *rest)

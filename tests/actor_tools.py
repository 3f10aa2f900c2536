"""Actors without the cost of processes, and an env that tells where it runs."""

import copy
import os
import subprocess
import time
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import psutil
from gymnasium import spaces
from probes import Counter

from torchrl_ext.distributed.actor import Actor
from torchrl_ext.envs.processes import DiedError


class InProcess:
    """A transport whose real actors answer at once, unless they are `stalled` or `dying`."""

    def __init__(self, count):
        self.actors, self.stalled, self.dying, self.calls = {}, set(), set(), 0

    def launch(self, index):
        self.actors[index] = Actor()

    def share(self, value):
        return value

    def collect(self, index, *arguments):
        self.calls += 1
        call = Future()
        if index in self.dying:
            call.set_exception(DiedError(f"Actor {index} died."))
        elif index not in self.stalled:
            call.set_result(copy.deepcopy(self.actors[index].collect(*arguments)))
        return call

    def result(self, index, call):
        return call.result()

    def close(self):
        for actor in self.actors.values():
            actor.close()


class Located(Counter):
    """Observes `[copy, episode, t, process id]`, and leaves that id as a file in `folder`.

    It hangs while that file holds any text.
    """

    observation_space = spaces.Box(0, np.inf, (4,))

    def __init__(self, folder):
        super().__init__()
        self.file = Path(folder, f"{os.getpid()}.pid")

    def step(self, action):
        self.file.touch()
        while self.file.read_text():
            time.sleep(0.1)
        return super().step(action)

    def observe(self):
        return np.append(super().observe(), np.float32(os.getpid()))


class Parent:
    """For a `Process`. It starts a program, as an env may start its simulator."""

    def spawn(self):
        self.program = subprocess.Popen(["sleep", "60"])
        return self.program.pid


def survivors(processes, seconds=15):
    deadline = time.monotonic() + seconds

    def is_alive(process):
        try:
            return process.status() != "zombie"
        except psutil.NoSuchProcess:
            return False

    while (alive := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.1)
    return alive

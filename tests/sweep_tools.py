"""An env that misbehaves on demand, and ways to watch the processes of a sweep."""

import os
import time
from pathlib import Path

import psutil
from probes import Match
from run_tools import PPO

TINY = (*PPO, "frames=64", "eval.every=0", "checkpoint.every=0")


class Moody(Match):
    """Pays `pay` a step. While a file `slow` exists, it is slow and notes its process."""

    def __init__(self, pay=1.0, mood="calm"):
        super().__init__()
        self.pay, self.mood = pay, mood

    def step(self, action):
        if self.mood == "crash":
            os._exit(3)
        if self.mood == "error":
            raise ZeroDivisionError("the reactor melted")
        if Path("slow").exists():
            Path(f"{os.getpid()}.pid").touch()
            time.sleep(0.01)
        observation, _, *rest = super().step(action)
        return observation, float("nan") if self.mood == "void" else self.pay, *rest


def jobs(folder):
    return sorted(path.name for path in Path(folder).glob("[!.]*") if path.is_dir())


def stepping():
    """The processes in which a slow `Moody` has stepped."""
    return [int(path.stem) for path in Path().glob("*.pid")]


def are_gone(pids):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 60
    while any(map(is_alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_alive, pids))

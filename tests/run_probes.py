"""Envs that misbehave on cue, or whose evaluation can be worked by hand."""

import itertools
import os
import random
import time

import numpy as np
from gymnasium import spaces
from probes import Const, Match


class Spoiled(Match):
    """From its `after`th step on, `what` is `value`. Setting MENDED in the environment cures it."""

    def __init__(self, what="reward", value="nan", after=0, continuous=False):
        super().__init__(continuous)
        self.what, self.value, self.after, self.steps = what, float(value), after, 0

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps += 1
        if self.steps > self.after and "MENDED" not in os.environ:
            if self.what == "error":
                raise ZeroDivisionError("the reactor melted")
            if self.what == "observation":
                observation[:] = self.value
            if self.what == "reward":
                reward = self.value
        return observation, reward, *rest


class Stuck(Match):
    """Never returns from `method`, once that has been called `after` times."""

    def __init__(self, method, after=0):
        super().__init__()
        self.method, self.left = method, after
        while self._is_stuck("__init__"):
            time.sleep(1)

    def _is_stuck(self, method):
        self.left -= method == self.method
        return method == self.method and self.left < 0

    def reset(self, **options):
        while self._is_stuck("reset"):
            time.sleep(1)
        return super().reset(**options)

    def step(self, action):
        while self._is_stuck("step"):
            time.sleep(1)
        return super().step(action)

    def close(self):
        while self._is_stuck("close"):
            time.sleep(1)


class GloballyRandom(Match):
    """Draws from Python's and NumPy's global generators, as hasty envs do."""

    def draw(self):
        self.sign = random.choice([-1.0, 1.0])
        return np.array([self.sign * np.random.uniform(0.5, 1)], np.float32)


class Shifted(Const):
    observation_space = spaces.Box(-np.inf, np.inf, (1,))

    def __init__(self, shift):
        super().__init__()
        self.shift = shift

    def observe(self):
        return np.array([self.shift + self.t], np.float32)


def in_turn(*factories):
    """A factory whose successive copies come from `factories`, round and round."""
    turns = itertools.cycle(factories)
    return lambda: next(turns)()

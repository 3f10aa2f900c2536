"""Envs and parts whose right values can be worked by hand."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Door(gymnasium.Env):
    """Shows its `level`, and terminates after `wait` steps if it is `open`."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def __init__(self, reports=True, savable=True):
        self.reports = reports
        self.opaque = None if savable else object()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        given = {"level": 0.0, "open": False, "wait": 1}
        self.given = {name: (options or {}).get(name, value) for name, value in given.items()}
        self.steps = 0
        return np.float32([self.given["level"]]), {}

    def step(self, action):
        self.steps += 1
        through = self.given["open"] and self.steps >= self.given["wait"]
        info = {"is_success": through} if self.reports else {}
        level = self.given["level"]
        return np.float32([level]), level, through, self.steps >= 5 and not through, info

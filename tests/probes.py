"""Tiny envs whose right answers can be worked by hand. Use as `env.id=probes:Const`."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def action_space(continuous):
    return spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)


class Const(gym.Env):
    """One state that pays 1 a step. The episode is cut after `length` steps, as `ending` says."""

    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, continuous=False, length=5, ending="truncated"):
        self.action_space, self.length, self.ending = action_space(continuous), length, ending

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        terminated, truncated = (
            self.ending in (flag, "both") for flag in ("terminated", "truncated")
        )
        return self.observe(), 1.0, over and terminated, over and truncated, {}

    def observe(self):
        return np.ones(1, np.float32)


class Counter(Const):
    """Observes `[copy, episode, t]`, where `copy` is a random number drawn at the first reset."""

    observation_space = spaces.Box(0, np.inf, (3,))
    episode = -1

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        if seed is not None:
            self.copy, self.episode = int(self.np_random.integers(1_000_000)), -1
        self.episode += 1
        return super().reset()

    def observe(self):
        return np.array([self.copy, self.episode, self.t], np.float32)


class Match(gym.Env):
    """Shows a random sign, and pays 1 for the action of that sign, for ten steps."""

    observation_space = spaces.Box(-1, 1, (1,))

    def __init__(self, continuous=False):
        self.action_space, self.continuous = action_space(continuous), continuous

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.draw(), {}

    def step(self, action):
        self.t += 1
        if self.continuous:
            reward = 1 - abs(float(action[0]) - self.sign / 2)
        else:
            reward = float(action == (self.sign > 0))
        return self.draw(), reward, self.t == 10, False, {}

    def draw(self):
        self.sign = float(self.np_random.choice([-1, 1]))
        return np.array([self.sign], np.float32)


class Recall(Match):
    """Shows the sign once, and pays for the action of that sign four blank steps later."""

    def step(self, action):
        self.t += 1
        chosen = float(action[0]) > 0 if self.continuous else bool(action)
        reward = float(self.t == 5 and chosen == (self.sign > 0))
        return np.zeros(1, np.float32), reward, self.t == 5, False, {}


class Corner(Match):
    """Shows the sign as a bright square on the left or the right of an image."""

    def __init__(self, continuous=False, shape=(12, 12, 3)):
        super().__init__(continuous)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def draw(self):
        super().draw()
        image = self.np_random.integers(0, 60, self.observation_space.shape, np.uint8)
        image[:4, slice(-4, None) if self.sign > 0 else slice(4)] = 255
        return image


class OneLegal(Const):
    """Pays 1 for action 0. Action 1 is masked, and raises."""

    def action_masks(self):
        return np.array([True, False])

    def step(self, action):
        if action != 0:
            raise AssertionError("an illegal action reached the env")
        return super().step(action)

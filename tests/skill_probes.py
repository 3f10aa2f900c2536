"""Envs and parts whose right values can be worked by hand."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from torchrl_ext import skills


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


class Line(gymnasium.Env):
    """Shows `[x, goal]`, moves `x` by the action, and pays minus the distance, for six steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        given = {"x": 0.0, "goal": 3.0, **(options or {})}
        self.state, self.steps = np.float32([given["x"], given["goal"]]), 0
        return self.state.copy(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.state[0] += action[0]
        self.steps += 1
        return self.state.copy(), -abs(self.state[1] - self.state[0]), False, self.steps >= 6, {}


class Corridor(gymnasium.Env):
    """Shows a Dict with its cell, and raises on a move that its mask forbids."""

    observation_space = spaces.Dict(cell=spaces.Discrete(4), speed=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.cell = self.steps = 0
        return {"cell": 0, "speed": np.float32([0, 1])}, {}

    def action_masks(self):
        return [self.cell > 0, True, self.cell < 3]

    def step(self, action):
        assert self.action_masks()[action]
        self.cell, self.steps = self.cell + action - 1, self.steps + 1
        seen = {"cell": self.cell, "speed": np.float32([0, 1])}
        return seen, float(self.cell), False, self.steps >= 5, {}


LINE = {"x": 0, "goal": 1}


def forward(sensors):
    return 1.0


def back(sensors):
    return -1.0


def count_steps(sensors, memory):
    return memory.set("count", memory.get("count") + 1) / 10


def total(sensors, memory):
    return memory.set("total", memory.get("total", 0) + sensors["x"])


def is_past_goal(sensors):
    return sensors["x"] >= sensors["goal"]


def goal_less_one(sensors):
    return sensors["goal"] - 1


def by_hand(sensors):
    return 1.0 if sensors["x"] < sensors["goal"] else 0.0


def third(sensors):
    return 2


def pair(sensors):
    return torch.stack([sensors["x"], sensors["x"]], -1)


def not_a_number(sensors):
    return (sensors["x"] * 0 - 1).sqrt()


class Halving(skills.Teacher):
    """Acts in halves, pays for its own action, and fails below zero."""

    def transform_action(self, sensors, action):
        return action / 2

    def reward(self, sensors, action, reward):
        return reward - action.abs() / 10

    def termination(self, sensors):
        return sensors["x"] < 0


class Broadcasting(skills.Teacher):
    def reward(self, sensors, action, reward):
        return reward - action


class Forgetful(skills.Teacher):
    def __init__(self, *arguments, cost=1, **more):
        super().__init__(*arguments, **more)

    def reward(self, sensors, action, reward):
        self.last = sensors["x"]
        return reward


class NeverStill(skills.Teacher):
    def action_mask(self, sensors):
        return torch.tensor([True, False, True]).expand(*sensors["cell"].shape, 3)


class Bonus(skills.Coach):
    """Adds 10 to all rewards, and ends the episode as a success at once."""

    def reward(self, sensors, rewards):
        return torch.full(next(iter(rewards.values())).shape[:1], 10.0)

    def success(self, sensors):
        return True

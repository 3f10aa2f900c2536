"""Envs that refuse any action outside their space or mask, and envs of other suites."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from tensordict import TensorDict
from torchrl import data
from torchrl.envs import EnvBase

BOUNDED = {
    "float64": Box(np.array([0.1, -7.3]), np.array([0.3, 1e4]), dtype=np.float64),
    "float16": Box(-0.1, 0.1, (2,), np.float16),
    "scalar": Box(2, 3, ()),
    "matrix": Box(-1, 2, (2, 3)),
    "fixed": Box(np.float32([1, 0]), np.float32([1, 2])),
    "int8": Box(-128, 127, (2,), np.int8),
    "uint8": Box(3, 255, (2,), np.uint8),
    "int64": Box(2**40, 2**40 + 5, (1,), np.int64),
}
OTHERS = {
    "unbounded": Box(-np.inf, np.inf, (2,)),
    "half_bounded": Box(np.float32([5, -np.inf]), np.float32([np.inf, -5])),
    "bool": Box(0, 1, (3,), np.bool_),
    "start": Discrete(3, start=-1),
    "single": Discrete(1, start=7),
    "equal": MultiDiscrete([5, 5]),
    "unequal": MultiDiscrete([[3, 5], [2, 4]], np.int8, start=[[-1, 2], [0, 9]]),
    "binary": MultiBinary([2, 3]),
}
IMAGES = {
    "last": Box(0, 255, (36, 40, 3), np.uint8),
    "first": Box(0, 1, (2, 36, 36), np.float64),
    "grey": Box(0, 255, (16, 16), np.uint8),
}
SPACES = {
    **BOUNDED,
    **OTHERS,
    **IMAGES,
    "bounded": Dict(BOUNDED),
    "nested": Tuple([Dict(BOUNDED), Dict({"in": Tuple(OTHERS.values())})]),
    "everything": Dict({"images": Dict(IMAGES), "next": Tuple([*(BOUNDED | OTHERS).values()])}),
    "camera": Dict({"state": BOUNDED["float64"], "image": IMAGES["last"]}),
}


class Strict(gym.Env):
    """Shows samples of a space for five steps."""

    def __init__(self, observes="matrix", acts="start"):
        self.observation_space, self.action_space = SPACES[observes], SPACES[acts]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        return self.observe(), self.reward(action), self.t == 5, False, {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reward(self, action):
        return self.np_random.random()


class PaysForLowest(Strict):
    def reward(self, action):
        return float(action == -1) / 5


class Masked(gym.Env):
    """Allows one value of each choice. `via` is info, observation or method."""

    def __init__(self, via="info", form="discrete"):
        self.via, self.form = via, form
        self.action_space = {
            "discrete": Discrete(4, start=1),
            "multi": MultiDiscrete([4, 3]),
            "dict": Dict({"b": Discrete(3), "a": Discrete(4), "push": Box(-1, 1, (1,))}),
        }[form]
        self.observation_space = Box(0, 1, (1,))
        if via == "observation":
            mask = MultiBinary(4 if form == "discrete" else 7)
            self.observation_space = Dict({"state": self.observation_space, "action_mask": mask})
        if via == "method":
            self.action_masks = self.mask

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe()

    def step(self, action):
        a, b = self.legal
        if self.form == "dict":
            assert (action["a"], action["b"]) == (a, b)
        else:
            assert np.array_equal(action, a + 1 if self.form == "discrete" else (a, b))
        self.t += 1
        observation, info = self.observe()
        return observation, 1.0, self.t == 5, False, info

    def observe(self):
        self.legal = self.np_random.integers([4, 3])
        state = np.ones(1, np.float32)
        if self.via == "observation":
            return {"state": state, "action_mask": self.mask()}, {}
        return state, {"action_mask": self.mask()} if self.via == "info" else {}

    def mask(self):
        a, b = np.eye(4, dtype=np.int8)[self.legal[0]], np.eye(3, dtype=np.int8)[self.legal[1]]
        if self.form == "dict":
            return {"b": b, "a": a}  # not in the space's order
        return a if self.form == "discrete" else np.concatenate([a, b])


class Drift(gym.Env):
    """Observes values near 1000, pays its action, and ends at a random step. Keeps a `log`."""

    observation_space = Box(-np.inf, np.inf, (2,))
    action_space = Box(-2, 2, (1,))
    log = None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = int(self.np_random.integers(3, 8))
        return self.observe(), {}

    def step(self, action):
        if Drift.log is not None:
            Drift.log.append((self.seen, action.copy(), self.left == 1))
        self.left -= 1
        return self.observe(), float(action[0]), self.left == 0, False, {}

    def observe(self):
        self.seen = self.np_random.normal(1000, 50, 2).astype(np.float32)
        return self.seen


class ThreeLives(gym.Env):
    """Observes its step, pays 10 for each, and loses a life on every second one."""

    observation_space, action_space = Box(0, 6, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {"lives": 3}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), 10, self.t == 6, False, {"lives": 3 - self.t // 2}


class TorchCounter(EnvBase):
    """Observes `[copy, t]`. Copy `i` pays 1 a step and terminates after `3 + i` steps."""

    def __init__(self, batch=(), actions="index", agents=0):
        super().__init__(batch_size=tuple(batch))
        self.team = ("team",) if agents else ()
        self.shape_of_team = shape = (*batch, agents) if agents else tuple(batch)
        action = {
            "index": data.Categorical(3, shape),
            "one_hot": data.OneHot(3, (*shape, 3)),
            "multi_one_hot": data.MultiOneHot([3, 2], (*shape, 5)),
            "binary": data.Binary(2, (*shape, 2), dtype=torch.bool),
            "float64": data.Bounded(0.1, 0.3, (*shape, 2), dtype=torch.float64),
            "composite": data.Composite(
                gear=data.OneHot(3, (*shape, 3)), push=data.Bounded(-1, 1, (*shape, 2)), shape=shape
            ),
        }[actions]
        self.full_action_spec = self.nested(action=action)
        self.observation_spec = self.nested(state=data.Unbounded((*shape, 2)))
        self.full_reward_spec = self.nested(reward=data.Unbounded((*shape, 1)))
        self.copy = torch.arange(self.batch_size.numel()).reshape(*batch, 1)
        self.t = torch.zeros_like(self.copy)

    def nested(self, **specs):
        inner = data.Composite(specs, shape=self.shape_of_team)
        return data.Composite(team=inner, shape=self.batch_size) if self.team else inner

    def _reset(self, tensordict):
        mask = True if tensordict is None else tensordict.get("_reset", True)
        self.t = self.t * ~torch.as_tensor(mask)
        return self.show()

    def _step(self, tensordict):
        assert self.full_action_spec.is_in(tensordict.select(*self.action_keys))
        self.t = self.t + 1
        return self.show(reward=torch.ones(*self.shape_of_team, 1))

    def show(self, **more):
        state = torch.cat([self.copy, self.t], -1).float()
        state = state.unsqueeze(-2).expand(*self.shape_of_team, 2) if self.team else state
        shown = TensorDict({"state": state.clone(), **more}, self.shape_of_team)
        shown = TensorDict({"team": shown}, self.batch_size) if self.team else shown
        done = self.t >= 3 + self.copy
        return shown.update({"done": done, "terminated": done.clone()})

    def _set_seed(self, seed):
        pass

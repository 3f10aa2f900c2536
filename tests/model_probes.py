"""Tiny envs for world models."""

import numpy as np
from gymnasium import spaces
from probes import Const, Corner, Match, Recall

TINY = (
    *("dreamer", "warmup_frames=40", "batch_size=48", "model.sequence_length=3", "gamma=0.5"),
    *("model.hidden=[16]", "model.memory_size=16", "model.variables=4", "model.classes=4"),
    *(
        "imagination.starts=32",
        "imagination.horizon=2",
        "tau=0.5",
        "loss.lambda_reco=10",
        "threads=1",
        "log_every=0",
    ),
    *("optim.lr=2e-2", "actor_lr=1e-2", "critic_lr=2e-2", "eval.episodes=4", "compile=false"),
)


class Coin(Const):
    """Each step pays 1, and terminates with a chance of one half."""

    def step(self, action):
        return self.observe(), 1.0, bool(self.np_random.random() < 0.5), False, {}


class Lean(Match):
    """Pays the action times the sign shown."""

    def __init__(self):
        super().__init__(continuous=True)

    def step(self, action):
        reward = float(action[0]) * self.sign
        observation, _, *rest = super().step(action)
        return observation, reward, *rest


class Echo(Recall):
    """Shows the sign once, and four blank steps later pays 1 if it was positive."""

    def step(self, action):
        return super().step(1)


class Mixed(Corner):
    """An image of an odd size, a vector and a choice in, and two choices and a value out."""

    def __init__(self):
        super().__init__(shape=(9, 13, 3))
        image = self.observation_space
        self.action_space = spaces.Tuple([spaces.MultiDiscrete([2, 3]), spaces.Box(4, 6, (1,))])
        parts = spaces.Dict(image=image, far=spaces.Box(0, 1e6, (2,)), hand=spaces.Discrete(3))
        self.image, self.observation_space = Corner(shape=image.shape), parts

    def step(self, action):
        assert self.action_space.contains(action)
        return super().step(action[0][0])

    def draw(self):
        self.image.np_random = self.np_random
        image, self.sign = self.image.draw(), self.image.sign
        return {"image": image, "far": np.float32([1e6, 0]), "hand": 2}

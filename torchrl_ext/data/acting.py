"""A policy as a function of arrays, shared by collection, evaluation and loaded agents."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import set_recurrent_mode

from torchrl_ext.envs.spaces import Arrays, Key, as_key
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Controller


class Acting:
    """Runs `policy` one step at a time as a graph, and carries its memory between the steps."""

    def __init__(self, policy: Controller, compiler: Compiler, name: str, explore: bool) -> None:
        self.policy = policy
        self._exploration = ExplorationType.RANDOM if explore else ExplorationType.DETERMINISTIC
        self._graph = compiler.graph(self._decide, name)
        self._in_keys = [as_key(key) for key in policy.in_keys]
        self._memory_shapes = policy.memory_shapes
        self.memory: Arrays = {}

    def __call__(self, now: Arrays) -> Arrays:
        """The policy's outputs, and the memory that it started from."""
        recalled: Arrays = {}
        if self._memory_shapes:
            recalled = self._recall(now["is_init",][:, 0])
            now = now | recalled
        outputs = self._graph(*[torch.from_numpy(now[key]) for key in self._in_keys])
        decided = {key: value.cpu().numpy() for key, value in outputs.items()}
        if recalled:
            self.memory = {key: decided["next", *key] for key in recalled}
            decided |= recalled
        return decided

    def _recall(self, restarts: NDArray[np.bool_]) -> Arrays:
        recalled = {}
        for key, shape in self._memory_shapes.items():
            recalled[key] = np.zeros((len(restarts), *shape), np.float32)
            if not restarts.all():
                recalled[key][~restarts] = self.memory[key][~restarts]
        return recalled

    def _decide(self, *inputs: Tensor) -> dict[Key, Tensor]:
        step = TensorDict(dict(zip(self._in_keys, inputs, strict=True)), len(inputs[0]))
        with torch.no_grad(), set_exploration_type(self._exploration), set_recurrent_mode(False):
            self.policy(step)
        return {as_key(key): step.get(key) for key in self.policy.out_keys}

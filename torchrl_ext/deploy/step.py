"""An agent's step as a pure function of tensors."""

from __future__ import annotations

from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import set_recurrent_mode

from torchrl_ext.deploy.transforms import CarriedTransforms
from torchrl_ext.envs.spaces import Key, as_key
from torchrl_ext.training.agent import Agent

Tensors = dict[Key, Tensor]


class Step:
    """Maps a simulator's arrays, as tensors, to its actions.

    With any `memory`, it also takes those keys and `is_init`, and returns each of them under
    `("next", *key)`. They are float32, and zeros at the start of an episode.
    """

    def __init__(self, agent: Agent) -> None:
        self._policy, self.groups = agent.policy.requires_grad_(False), agent.dialect.groups
        live = agent.live_transforms(copies=2)
        chain = live.transforms if live else []
        self._transforms = CarriedTransforms(chain, self.groups, self._policy.groups)
        self.memory = self._policy.memory_shapes | self._transforms.memory
        self.reads = {as_key(key) for key in self._policy.in_keys}
        self._outputs = [group.key(*key) for group in self.groups for key in group.actions]
        self._outputs += [("next", *key) for key in self.memory]

    def __call__(self, inputs: Tensors) -> Tensors:
        step = TensorDict(inputs, next(iter(inputs.values())).shape[:1])
        with set_exploration_type(ExplorationType.DETERMINISTIC), set_recurrent_mode(False):
            step = self._transforms.act(self._policy(self._transforms.observe(step)))
        return {key: step.get(key) for key in self._outputs}

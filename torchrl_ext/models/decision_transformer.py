"""An actor that is asked for a return (Chen et al., 2021)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import recurrent_mode

from torchrl_ext.envs import Group
from torchrl_ext.errors import UsageError
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.actors import Actor
from torchrl_ext.models.distributions import ActionDistribution
from torchrl_ext.models.network import Network
from torchrl_ext.models.normalizer import RunningMoments
from torchrl_ext.models.transformer import CausalTransformer, sinusoids

_TOKENS_PER_STEP = 3


class DecisionTransformer(Actor):
    """Predicts an action from the last `model.sequence_length` returns, observations and actions.

    It learns on sequences that hold `return_to_go` and `episode_length`. When it acts, its memory
    holds the earlier steps' tokens, and what is still to go is `target_return` less the view's
    `episode_return`. Where that is NaN, it counts with the rewards that it expects instead.
    A continuous action has a width of 1, or if `stochastic`, one that is predicted with it.
    """

    also_reads: ClassVar[tuple[str, ...]] = ("episode_return",)
    target_return: Tensor

    def __init__(
        self,
        group: Group,
        model: Mapping[str, Any],
        width: int = 64,
        layers: int = 2,
        heads: int = 2,
        stochastic: bool = False,
    ) -> None:
        options = {"width": width, "layers": layers, "heads": heads, "stochastic": stochastic}
        super().__init__(group, model, **options)
        if model["memory"]:
            raise UsageError("A Decision Transformer has its own memory. Leave out model.memory.")
        if width % (2 * heads):
            raise UsageError(f"actor.width={width} must be a multiple of twice actor.heads.")
        actions = self.actions = ActionLayout(group)
        self.width, self.context, self.stochastic = width, model["sequence_length"], stochastic
        action_size = actions.logits + actions.continuous
        self.network = Network(group, model, width)
        self.embed_return, self.embed_action = nn.Linear(1, width), nn.Linear(action_size, width)
        self.embed_step = nn.Linear(width, width)
        self.transformer = CausalTransformer(width, layers, heads, model["dropout"])
        self.head = nn.Linear(width, action_size + stochastic * actions.continuous)
        self.reward_network = Network(group, model, 1, extra=action_size)
        self.returns, self.rewards = RunningMoments((1,)), RunningMoments((1,))
        self.register_buffer("target_return", torch.zeros(()))
        self.to(group.device)

    @property
    def memory_shape(self) -> tuple[int]:
        """The steps taken, the rewards so far, and the tokens of all but one step."""
        return (2 + (self.context - 1) * _TOKENS_PER_STEP * self.width,)

    def get_dist(self, view: TensorDictBase) -> ActionDistribution:
        """Of each step's action, for a view of shape `[batch, steps]`."""
        steps = view["episode_length"]
        tokens = torch.cat(
            [self._seen(view, view["return_to_go"], steps), self._done(view["action"], steps)], -2
        )
        outputs = self.transformer(tokens.flatten(1, 2))
        return self._distribution(outputs[:, 1::_TOKENS_PER_STEP], view)

    def reward_error(self, view: TensorDictBase) -> Tensor:
        expected = self.reward_network(view, self.actions.features(view["action"]))
        return expected - (view["next", "reward"] - self.rewards.mean.float()) / self.rewards.std

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        if recurrent_mode():
            return view.set("action", self.get_dist(view).mode)
        memory, told = view["memory"] * ~view["is_init"], view["episode_return"]
        steps, earned = memory[:, :1], torch.where(told.isnan(), memory[:, 1:2], told)
        earlier = memory[:, 2:].unflatten(1, ((self.context - 1) * _TOKENS_PER_STEP, self.width))
        tokens = torch.cat([earlier, self._seen(view, self.target_return - earned, steps)], 1)
        places = torch.arange(tokens.shape[1], device=tokens.device)
        present = places >= (self.context - 1 - steps) * _TOKENS_PER_STEP
        distribution = self._distribution(self.transformer(tokens, present)[:, -1], view)
        action = distribution.sample() if self.is_exploring else distribution.mode

        expected = self.reward_network(view, self.actions.features(action))
        earned = earned + self.rewards.mean.float() + self.rewards.std * expected
        kept = torch.cat([tokens, self._done(action, steps)], 1)[:, _TOKENS_PER_STEP:]
        view.set(("next", "memory"), torch.cat([steps + 1, earned, kept.flatten(1)], 1))
        return view.set("action", action)

    def _seen(self, view: TensorDictBase, to_go: Tensor, steps: Tensor) -> Tensor:
        tokens = [self.embed_return(self.returns(to_go)), self.network(view)]
        return torch.stack(tokens, -2) + self._time(steps)

    def _done(self, action: Tensor, steps: Tensor) -> Tensor:
        return self.embed_action(self.actions.features(action)).unsqueeze(-2) + self._time(steps)

    def _time(self, steps: Tensor) -> Tensor:
        return self.embed_step(sinusoids(steps, self.width)).unsqueeze(-2)

    def _distribution(self, features: Tensor, view: TensorDictBase) -> ActionDistribution:
        outputs, actions = self.head(features), self.actions
        log_std = outputs[..., actions.logits + actions.continuous :].clamp(-5, 2)
        return actions.distribution(
            outputs, log_std.exp() if self.stochastic else 1.0, view.get("action_mask", None)
        )

"""An actor that decides from a world model's latent state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torch.distributions import Normal

from torchrl_ext.envs import Group
from torchrl_ext.errors import UsageError
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.actors import Actor
from torchrl_ext.models.distributions import ActionDistribution
from torchrl_ext.models.world_model import UNIMIX, WorldModel, head

_LEAST_STD, _MOST_STD = 0.1, 1.0
# A world model has its own memory, and decodes each array with the mirror of its own encoder.
_FIXED = {"memory": "gru", "image": "cnn", "encoders": {}}


class Behaviour(nn.Module):
    """From a latent to a categorical for each choice and a normal for each continuous value."""

    in_keys = ("latent",)

    def __init__(self, latent_size: int, actions: ActionLayout, model: Mapping[str, Any]) -> None:
        super().__init__()
        self.actions = actions
        self.head = head(latent_size, actions.logits + 2 * actions.continuous, model, gain=0.01)

    def forward(self, latent: Tensor) -> ActionDistribution:
        actions, logits, normal = self.actions, None, None
        outputs = self.head(latent.flatten(0, -2)).unflatten(0, latent.shape[:-1])
        scores, loc, width = outputs.split([actions.logits, *[actions.continuous] * 2], -1)
        if actions.sizes:
            uniform = actions.is_real / actions.is_real.sum(-1, keepdim=True)
            mixed = actions.per_choice(scores, None).softmax(-1).lerp(uniform, UNIMIX)
            logits = mixed.clamp_min(1e-30).log()
        if actions.continuous:
            std = _LEAST_STD + (_MOST_STD - _LEAST_STD) * (width + 2).sigmoid()
            normal = Normal(loc.tanh(), std, validate_args=False)
        return ActionDistribution(logits, normal)

    def get_dist(self, view: TensorDictBase) -> ActionDistribution:
        return self(view["latent"])


class DreamerActor(Actor):
    """A world model as `network`, a `behaviour` and a `critic`. Its memory is the belief."""

    network: Any

    def __init__(self, group: Group, model: Mapping[str, Any]) -> None:
        super().__init__(group, model)
        self.actions = ActionLayout(group)
        _refuse_unfit(group, self.actions, self.model)
        self.network = WorldModel(group, model, self.actions)
        self.behaviour = Behaviour(self.network.latent_size, self.actions, model)
        self.critic = head(self.network.latent_size, model["bins"], model, gain=0)
        self.to(group.device)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        world, belief = self.network, view["memory"] * ~view["is_init"]
        logits = world.posterior_logits(belief, world.embed(world.read(view)))
        state = world.state(logits, draw=self.is_exploring)
        action = self.choose(torch.cat([belief, state], -1))
        view["next", "memory"] = world.advance(belief, state, world.encode_action(action))
        return view.set("action", action)

    def choose(self, latent: Tensor) -> Tensor:
        distribution = self.behaviour(latent)
        return distribution.sample() if self.is_exploring else distribution.mode


def _refuse_unfit(group: Group, actions: ActionLayout, model: Mapping[str, Any]) -> None:
    for is_unfit, what in (
        (group.agents, "several agents"),
        (group.masked, "action masks, which it cannot imagine"),
        (not actions.is_bounded, "actions without bounds"),
    ):
        if is_unfit:
            raise UsageError(f"A world model does not serve {what}. The ppo recipe does.")
    for key, value in _FIXED.items():
        if model[key] != value:
            raise UsageError(f"A world model needs model.{key}={value}, not {model[key]}.")
    if not model["hidden"]:
        raise UsageError("A world model needs at least one layer in model.hidden.")

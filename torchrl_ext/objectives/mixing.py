"""Q-learning of a team's value."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl import objectives

from torchrl_ext.envs.groups import MASK
from torchrl_ext.models import Mixer, QActor


class Steps(NamedTuple):
    """Where `mask` is set, `value` should be `reward + discount * next_value`."""

    value: Tensor
    reward: Tensor
    discount: Tensor
    next_value: Tensor
    mask: Tensor


class MixedDQNLoss(objectives.DQNLoss):
    """The team earns its agents' mean reward, and ends when the last of them has terminated.

    TorchRL's `QMixerLoss` has no double targets, and no mask for absent agents or for padding.
    """

    mixer_network: Mixer
    mixer_network_params: TensorDictBase
    target_mixer_network_params: TensorDictBase

    def __init__(self, actor: QActor, mixer: Mixer | None, **options: Any) -> None:
        """With no `mixer`, each agent learns its own value."""
        super().__init__(actor, **options)
        self.mixes = mixer is not None
        if self.mixes:
            self.convert_to_functional(mixer, "mixer_network", create_target_params=True)

    def forward(self, batch: TensorDictBase) -> dict[str, Tensor]:
        value, reward, discount, next_value, mask = self.steps(batch)
        target = reward + discount * next_value
        distance = objectives.distance_loss(value, target, self.loss_function)
        weights = self._maybe_get_priority_weight(batch)
        return {
            "loss": self._reduce_loss(distance, mask=mask, weights=weights),
            "td_error": torch.where(mask, value - target, 0).abs(),
        }

    def steps(self, batch: TensorDictBase) -> Steps:
        actor, following = self.value_network, batch["next"].copy()
        reward = following["reward"]
        everyone = torch.ones_like(reward, dtype=torch.bool)
        counted = expand_as_right(batch.get(MASK, everyone), reward)
        value = actor(batch.copy())["action_value"].gather(-1, batch["action"])
        with torch.no_grad():
            best = actor(following.copy())["action"] if self.double_dqn else None
            with self.target_value_network_params.to_module(actor, preserve_module_state=False):
                actor(following)
            best = following["action"] if best is None else best
            next_value = following["action_value"].gather(-1, best)
        reward, goes_on = torch.where(counted, reward, 0), ~following["terminated"]
        discount = self.value_estimator.gamma ** batch.get("steps_to_next_obs", everyone.long())
        if not self.mixes:
            return Steps(
                torch.where(counted, value, 0), reward, discount * goes_on, next_value, counted
            )
        mixer = self.mixer_network
        # An agent that is about to appear counts then. One that a rival plays never does.
        stays = following.get("active", everyone) & batch.get("learns", everyone)
        with (
            torch.no_grad(),
            self.target_mixer_network_params.to_module(mixer, preserve_module_state=False),
        ):
            next_value = mixer.team_value(next_value, following, stays)
        discount = discount[..., 0, :] * (stays & goes_on).any(-2)
        value = mixer.team_value(value, batch, counted)
        return Steps(value, reward.mean(-2), discount, next_value, counted.any(-2))

"""Q-learning of a team's value."""

from __future__ import annotations

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl import objectives

from torchrl_ext.envs.groups import MASK
from torchrl_ext.models import Mixer, QActor


class MixedDQNLoss(objectives.DQNLoss):
    """The team earns its agents' mean reward, and ends when the last of them has terminated.

    TorchRL's `QMixerLoss` has no double targets, and no mask for absent agents or for padding.
    """

    mixer_network: Mixer
    mixer_network_params: TensorDictBase
    target_mixer_network_params: TensorDictBase

    def __init__(self, actor: QActor, mixer: Mixer, **options: Any) -> None:
        super().__init__(actor, **options)
        self.convert_to_functional(mixer, "mixer_network", create_target_params=True)

    def forward(self, batch: TensorDictBase) -> dict[str, Tensor]:
        actor, mixer, following = self.value_network, self.mixer_network, batch["next"].copy()
        reward = following["reward"]
        everyone = torch.ones_like(reward, dtype=torch.bool)
        counted = expand_as_right(batch.get(MASK, everyone), reward)
        values = actor(batch.copy())["action_value"].gather(-1, batch["action"])
        value = mixer.team_value(values, batch, counted)
        with torch.no_grad():
            # An agent that is about to appear counts then. One that a rival plays never does.
            stays = following.get("active", everyone) & batch.get("learns", everyone)
            best = actor(following.copy())["action"] if self.double_dqn else None
            with (
                self.target_value_network_params.to_module(actor, preserve_module_state=False),
                self.target_mixer_network_params.to_module(mixer, preserve_module_state=False),
            ):
                actor(following)
                best = following["action"] if best is None else best
                next_value = mixer.team_value(
                    following["action_value"].gather(-1, best), following, stays
                )
            goes_on = (stays & ~following["terminated"]).any(-2)
            steps = batch.get("steps_to_next_obs", everyone.long())[..., 0, :]
            earned = torch.where(counted, reward, 0).mean(-2)
            target = earned + self.value_estimator.gamma**steps * goes_on * next_value
        mask = counted.any(-2)
        distance = objectives.distance_loss(value, target, self.loss_function)
        weights = self._maybe_get_priority_weight(batch)
        return {
            "loss": self._reduce_loss(distance, mask=mask, weights=weights),
            "td_error": torch.where(mask, value - target, 0).abs(),
        }

"""A discriminator between an expert's steps and the policy's, and the rewards that it gives."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torch.nn.functional import softplus

from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.models import Actor, Network
from torchrl_ext.models.normalizer import ObservationNormalizer

# How much of its old value the policy's rate of terminations keeps at each rollout.
_SMOOTHING = 0.8


class Discriminator(nn.Module):
    """The log-odds that an observation and action are the expert's.

    It learns from inputs blurred by `noise`. Otherwise it tells the two apart by details that the
    policy cannot match, and its reward stops pointing towards the expert.

    TorchRL's `GAILLoss` joins single tensors, so it cannot take a Dict observation.
    """

    def __init__(self, actor: Actor, model: Mapping[str, Any], noise: float) -> None:
        super().__init__()
        self.actions, self._noise = actor.actions, noise
        size = self.actions.logits + self.actions.continuous
        self.network = Network(actor.group, {**model, "memory": None}, 1, extra=size)
        self.to(actor.group.device)

    def forward(self, view: TensorDictBase, noise: float = 0.0) -> Tensor:
        def blurred(value: Tensor) -> Tensor:
            is_blurred = noise and value.is_floating_point()
            return value + noise * torch.randn_like(value) if is_blurred else value

        # As the env got it. A draw beyond the bounds would give the policy away.
        action = self.actions.from_env(self.actions.to_env(view["action"]))
        return self.network(
            view.select("observation").apply(blurred), blurred(self.actions.features(action))
        )

    def loss(self, view: TensorDictBase) -> dict[str, Tensor]:
        own, expert = self(view, self._noise), self(view["expert"], self._noise)
        return {
            "loss_discriminator": softplus(own) + softplus(-expert),
            "discriminator_accuracy": ((own < 0).float() + (expert > 0).float()) / 2,
            "imitation_reward": own,
        }


class Imitation(nn.Module):
    """Gives `estimator` a rollout with the discriminator's log-odds in place of the env's rewards.

    A reward that is always positive pays for staying alive, and a negative one for dying, whatever
    the expert did. So a termination leads to an absorbing state (Kostrikov et al., 2019), whose
    log-odds are paid for ever after. They follow from how often each side terminates.

    Each row also gets an `expert` step for the loss, scaled by the statistics that scaled the row.
    """

    termination_rate: Tensor

    def __init__(
        self,
        discriminator: Discriminator,
        demonstrations: Arrays,
        normalizer: ObservationNormalizer,
        estimator: nn.Module,
        gamma: float,
    ) -> None:
        super().__init__()
        self.estimator, self._horizon = estimator, gamma / (1 - gamma)
        # Both are saved with their owners, so they must not become parts of this module.
        self._score, self._normalize = discriminator.forward, normalizer.forward
        self._actions = discriminator.actions.from_env
        device = next(discriminator.parameters()).device
        steps = {k: v for k, v in demonstrations.items() if k[0] in ("observation", "action")}
        terminated = demonstrations["next", "terminated"]
        self._steps = TensorDict(steps, len(terminated), device=device)
        self._expert_rate = float(terminated.mean())
        self.register_buffer("termination_rate", torch.tensor(self._expert_rate, device=device))

    @torch.no_grad()
    def forward(self, view: TensorDictBase) -> TensorDictBase:
        terminated = view["next", "terminated"].float()
        self.termination_rate.lerp_(terminated.mean(), 1 - _SMOOTHING)
        unseen = 1 / len(self._steps)  # as if each side had terminated once more
        absorbed = ((self._expert_rate + unseen) / (self.termination_rate + unseen)).log()
        view = view.copy()
        view["next", "reward"] = self._score(view) + terminated * self._horizon * absorbed

        expert = self._steps[torch.randint(len(self._steps), view.shape, device=terminated.device)]
        action = self._actions(expert)
        expert = self._normalize(expert.exclude("action")).set("action", action)
        return self.estimator(view).set("expert", expert)

"""Advantages and value targets for a whole rollout."""

from __future__ import annotations

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import set_recurrent_mode

from torchrl_ext.envs.groups import MASK
from torchrl_ext.models import StochasticActor, ValueCritic
from torchrl_ext.models.normalizer import CLIP, RunningMoments

# Rows per call of the critic, which bounds the memory that images take.
_CHUNK = 8192


def discounted_sums(values: Tensor, discounts: Tensor) -> Tensor:
    """`sums[:, t] = values[:, t] + discounts[:, t] * sums[:, t + 1]`, in log2(T) passes.

    TorchRL's versions either loop over time in Python or pad each episode to the longest.
    """
    sums, discounts, stride = values.clone(), discounts.clone(), 1
    while stride < sums.shape[1]:
        sums[:, :-stride] += discounts[:, :-stride] * sums[:, stride:]
        discounts[:, :-stride] *= discounts[:, stride:].clone()
        stride *= 2
    return sums


def _skipping_gaps(
    view: TensorDictBase, values: Tensor, discount: Tensor | float
) -> tuple[Tensor, Tensor | float]:
    """A row that holds no transition of an agent adds nothing to its sums, and takes no time."""
    if (mask := view.get(MASK, None)) is None:
        return values, discount
    return torch.where(mask[..., None], values, 0), torch.where(mask[..., None], discount, 1)


def _copies(view: TensorDictBase) -> Tensor | slice:
    """The copy of the env that each row comes from. Actors' rollouts may arrive in any order."""
    return view["copy"][:, 0] if "copy" in view else slice(None)


class Advantage(nn.Module):
    """Generalised advantage estimation on a view of shape `[copies, time]`.

    Each step bootstraps from its own next observation, so a truncation never sees the episode
    after it. With `normalize_returns`, rewards are first divided by the running deviation of
    the discounted return.
    """

    def __init__(
        self, critic: ValueCritic, gamma: float, lmbda: float, normalize_returns: bool = False
    ) -> None:
        super().__init__()
        self.critic, self.gamma, self.lmbda = critic, gamma, lmbda
        self.returns = RunningMoments() if normalize_returns else None
        self._carried: dict[str, Tensor] = {}  # from the end of one rollout to the next
        self._device = next(critic.parameters()).device
        self.to(self._device)

    @torch.no_grad()
    def forward(self, view: TensorDictBase) -> TensorDictBase:
        value, next_value = self._values(view)
        reward = view["next", "reward"] if self.returns is None else self._scaled_reward(view)
        error = reward + self.gamma * next_value * ~view["next", "terminated"] - value
        advantage, correction = self._estimate(view, error)
        return view.update(
            {"state_value": value, "advantage": advantage, "value_target": correction + value}
        )

    def _estimate(self, view: TensorDictBase, error: Tensor) -> tuple[Tensor, Tensor]:
        """From each step's error: its advantage, and its value's distance from the target."""
        error, discount = _skipping_gaps(view, error, self.gamma * self.lmbda)
        advantage = discounted_sums(error, discount * ~view["next", "done"])
        return advantage, advantage

    def _values(self, view: TensorDictBase) -> tuple[Tensor, Tensor]:
        following = view["next"].copy()
        network = self.critic.network
        if network.memory_shape is None:
            return self._stepwise(view), self._stepwise(following)
        key = network.memory_key
        first = self._recall("memory", view, (1, *network.memory_shape))
        view[key] = first.expand(*view.shape, *network.memory_shape)
        with set_recurrent_mode(True):
            value = self.critic(view)["state_value"]
        after = following[key] = view["next", key]
        view[key] = torch.cat([first, after[:, :-1]], 1)
        self._carried["memory"][_copies(view)] = after[:, -1:]
        following["is_init"] = torch.zeros_like(view["is_init"])
        return value, self._stepwise(following)

    def _stepwise(self, view: TensorDictBase) -> Tensor:
        chunks = view.select(*self.critic.in_keys, strict=False).reshape(-1).split(_CHUNK)
        values = torch.cat([self.critic(chunk)["state_value"] for chunk in chunks])
        return values.unflatten(0, view.shape)

    def _scaled_reward(self, view: TensorDictBase) -> Tensor:
        assert self.returns is not None
        reward = view["next", "reward"]
        earned, discount = _skipping_gaps(view, reward.clone(), self.gamma)
        discounts = discount * ~view["is_init"]
        earned[:, 0] += discounts[:, 0] * self._recall("return", view, reward.shape[2:])
        returns = discounted_sums(earned.flip(1), discounts.flip(1))
        self._carried["return"][_copies(view)] = returns[:, 0]
        self.returns.update(returns.flip(1), view.get(MASK, None))
        # Clipping would make large rewards equal. The floor is for returns that hardly vary.
        return reward / self.returns.std.maximum(self.returns.mean.abs().float() / CLIP)

    def _recall(self, name: str, view: TensorDictBase, shape: tuple[int, ...]) -> Tensor:
        if name not in self._carried:
            self._carried[name] = torch.zeros((len(view), *shape), device=self._device)
        return self._carried[name][_copies(view)].clone()

    def get_extra_state(self) -> dict[str, Tensor]:
        return self._carried

    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self._carried = {name: value.to(self._device, copy=True) for name, value in state.items()}


class VTrace(Advantage):
    """Corrects for a rollout that older weights collected (Espeholt et al., 2018).

    TorchRL's `VTrace` gives the same values, but knows of no absent agents, turns or memory.
    """

    def __init__(
        self,
        actor: StochasticActor,
        critic: ValueCritic,
        gamma: float,
        lmbda: float,
        normalize_returns: bool = False,
        *,
        max_rho: float = 1.0,
        max_c: float = 1.0,
    ) -> None:
        super().__init__(critic, gamma, lmbda, normalize_returns)
        self._distribution, self._max_rho, self._max_c = actor.get_dist, max_rho, max_c

    def _estimate(self, view: TensorDictBase, error: Tensor) -> tuple[Tensor, Tensor]:
        with set_recurrent_mode(True):
            log_prob = self._distribution(view.copy()).log_prob(view["action"])
        ratio = view["ratio"] = (log_prob - view["action_log_prob"]).exp().reshape(error.shape)
        rho, goes_on = ratio.clamp(max=self._max_rho), ~view["next", "done"]
        decay = self.gamma * self.lmbda
        weighted, trace = _skipping_gaps(view, rho * error, decay * ratio.clamp(max=self._max_c))
        correction = discounted_sums(weighted, trace * goes_on)
        following = torch.cat([correction[:, 1:], torch.zeros_like(correction[:, :1])], 1)
        return rho * (error + decay * goes_on * following), correction

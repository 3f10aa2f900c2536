"""Q-learning on sequences, as in R2D2."""

from __future__ import annotations

from typing import Any

import torch
from tensordict import TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor
from torchrl.modules.functional import signed_hyperbolic, signed_parabolic
from torchrl.objectives import distance_loss

from torchrl_ext.envs.groups import MASK
from torchrl_ext.models import Mixer, QActor
from torchrl_ext.objectives.mixing import MixedDQNLoss, Steps


class R2D2Loss(MixedDQNLoss):
    """Targets of `n_step` steps, or of as many as are left, on a batch `[sequences, time]`.

    With `rescale`, the network learns a square root of the values (Pohlen et al., 2018). A
    sequence's `td_error` is `max_share` of its largest error, and for the rest their mean.
    """

    def __init__(
        self,
        actor: QActor,
        mixer: Mixer | None,
        *,
        n_step: int,
        max_share: float,
        rescale: bool,
        **options: Any,
    ) -> None:
        super().__init__(actor, mixer, **options)
        self.n_step, self.max_share, self.rescale = n_step, max_share, rescale

    def forward(self, batch: TensorDictBase) -> dict[str, Tensor]:
        done = batch["next", "done"]
        if MASK in batch:  # The steps before the first that counts only warm the memory up.
            burns_in = expand_as_right(batch[MASK].cumsum(1) == 0, done)
            batch = batch.copy().set("burns_in", burns_in)
        steps = self.steps(batch)
        if self.rescale:
            steps = steps._replace(next_value=signed_parabolic(steps.next_value))
        target = n_step_returns(steps, done.all(-2) if self.mixes else done, self.n_step)
        target = torch.where(steps.mask, signed_hyperbolic(target) if self.rescale else target, 0)
        value = torch.where(steps.mask, steps.value, 0)
        weights = self._maybe_get_priority_weight(batch)
        distance = distance_loss(value, target, self.loss_function)
        errors = (value - target).detach().abs().flatten(1)
        mean = errors.sum(1) / steps.mask.flatten(1).sum(1).clamp_min(1)
        return {
            "loss": self._reduce_loss(distance, mask=steps.mask, weights=weights),
            "td_error": torch.lerp(mean, errors.amax(1), self.max_share),
        }


def n_step_returns(steps: Steps, done: Tensor, n_step: int) -> Tensor:
    """Along the second dimension. A row outside the mask, such as another's turn, is skipped."""
    length = steps.mask.shape[1]
    time = torch.arange(length, device=done.device).reshape(-1, *[1] * (done.ndim - 2))
    own = torch.where(steps.mask, time, length)
    later = torch.cat([own[:, 1:], torch.full_like(own[:, :1], length)], 1)
    following = later.flip(1).cummin(1).values.flip(1)
    goes_on, following = (following < length) & ~done, following.clamp(max=length - 1)
    returns = steps.reward + steps.discount * steps.next_value
    for _ in range(min(n_step, length) - 1):
        rest = torch.where(goes_on, returns.gather(1, following), steps.next_value)
        returns = steps.reward + steps.discount * rest
    return returns

"""One distribution over a flat action that mixes choices and continuous values."""

from __future__ import annotations

import torch
from torch import Size, Tensor
from torch.distributions import Distribution, Normal


class ActionDistribution(Distribution):
    """Independent categoricals over `logits[..., choices, values]`, then independent normals.

    Its log-probability is one number per agent, so a composite action needs nothing of the loss.
    """

    def __init__(self, logits: Tensor | None, normal: Normal | None) -> None:
        self.log_probs = None if logits is None else logits.log_softmax(-1)
        self.normal = normal
        self.choices = 0 if logits is None else logits.shape[-2]
        super().__init__(validate_args=False)

    def sample(self, sample_shape: Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        parts = []
        if self.log_probs is not None:
            # The Gumbel trick needs no validity check, unlike `multinomial`, and so compiles.
            shape = (*sample_shape, *self.log_probs.shape)
            uniform = torch.rand(shape, device=self.log_probs.device).clamp_min(1e-20)
            parts.append((self.log_probs - (-uniform.log()).log()).argmax(-1))
        if self.normal is not None:
            loc = self.normal.loc
            noise = torch.randn((*sample_shape, *loc.shape), device=loc.device)
            parts.append((loc + self.normal.scale * noise).detach())
        return torch.cat(parts, -1)

    @property
    def mode(self) -> Tensor:
        parts = [] if self.log_probs is None else [self.log_probs.argmax(-1)]
        return torch.cat(parts if self.normal is None else [*parts, self.normal.loc], -1)

    deterministic_sample = mode

    @property
    def logits(self) -> Tensor:
        """Normalised, for an action that is one choice, as a discrete loss reads them."""
        assert self.log_probs is not None
        return self.log_probs.squeeze(-2)

    @property
    def probs(self) -> Tensor:
        return self.logits.exp()

    def log_prob(self, value: Tensor) -> Tensor:
        parts = []
        if self.log_probs is not None:
            indices = value[..., : self.choices, None].long()
            parts.append(self.log_probs.gather(-1, indices).squeeze(-1))
        if self.normal is not None:
            parts.append(self.normal.log_prob(value[..., self.choices :]))
        return torch.cat(parts, -1).sum(-1)

    def entropy(self) -> Tensor:
        parts = []
        if self.log_probs is not None:
            parts.append(-(self.log_probs.exp() * self.log_probs).sum(-1))
        if self.normal is not None:
            parts.append(self.normal.entropy())
        return torch.cat(parts, -1).sum(-1)

"""A small causal transformer, laid out as GPT-2 is."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

from torchrl_ext.models.actions import ILLEGAL_LOGIT
from torchrl_ext.models.layers import Dropout


class CausalTransformer(nn.Module):
    """Each of `tokens[batch, length, width]` attends to itself and the `present` ones before it.

    TorchRL's `DecisionTransformer` needs the `transformers` package, and has no such mask.
    """

    def __init__(self, width: int, layers: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last = nn.LayerNorm(width), nn.LayerNorm(width)
        self.blocks = nn.ModuleList(_Block(width, heads, dropout) for _ in range(layers))

    def forward(self, tokens: Tensor, present: Tensor | None = None) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device)
        allowed = places[:, None] >= places
        if present is not None:
            allowed = allowed & present[:, None, None]
        tokens = self.first(tokens)
        for block in self.blocks:
            tokens = block(tokens, allowed)
        return self.last(tokens)


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout) if dropout else nn.Identity()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor, allowed: Tensor) -> Tensor:
        parts = self.project(tokens).unflatten(-1, (3, self.heads, -1))
        query, key, value = parts.permute(2, 0, 3, 1, 4).unbind()
        scores = query @ key.transpose(-1, -2) / math.sqrt(key.shape[-1])
        attended = torch.where(allowed, scores, ILLEGAL_LOGIT).softmax(-1) @ value
        tokens = tokens + self.dropout(self.merge(attended.transpose(1, 2).flatten(2)))
        return tokens + self.dropout(self.mlp(tokens))


def sinusoids(steps: Tensor, width: int) -> Tensor:
    """`[..., 1]` as `[..., width]`. Unlike a table, they serve an episode of any length."""
    rates = 1e-4 ** torch.linspace(0, 1, width // 2, device=steps.device)
    return torch.cat([(steps * rates).sin(), (steps * rates).cos()], -1)

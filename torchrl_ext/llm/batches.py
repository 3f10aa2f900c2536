"""Scored groups as one TensorDict, with a row for each rollout."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchrl_ext.envs.groups import MASK
from torchrl_ext.llm.groups import UNTRAINED, ScoredGroup
from torchrl_ext.llm.model import LogProbs


def stacked(groups: Sequence[ScoredGroup], device: torch.device) -> TensorDict:
    """A rollout has a `reward` and the number of its `group`. These are per token, padding last:

    `tokens`, the `MASK` of those to train on, and their `log_prob` when sampled and the
    `given_advantage`, both NaN where the group does not say. A rollout with no token to train on
    is left out.
    """
    rows = [(number, g, i) for number, g in enumerate(groups) for i in range(g.size)]

    def padded(sequences: list[list[Any]], fill: float, dtype: torch.dtype) -> Tensor:
        return pad_sequence([torch.tensor(s, dtype=dtype) for s in sequences], True, fill)

    tokens = padded([g.tokens[i] for _, g, i in rows], 0, torch.long)
    mask = padded([g.masks[i] for _, g, i in rows], UNTRAINED, torch.long) != UNTRAINED
    mask[:, 0] = False  # Nothing predicts it.
    sampled = [_row(g, g.inference_logprobs, i) for _, g, i in rows]
    log_prob = padded(sampled, 0, torch.float32)
    columns = {
        "tokens": tokens,
        MASK: mask,
        "log_prob": log_prob.masked_fill(log_prob > 0, math.nan),  # Atropos's filler is 1.
        "given_advantage": padded([_advantages(g, i) for _, g, i in rows], 0, torch.float32),
        "reward": torch.tensor([g.scores[i] for _, g, i in rows], dtype=torch.float64),
        "group": torch.tensor([number for number, _, _ in rows]),
    }
    return TensorDict(columns, [len(rows)])[mask.any(1)].to(device)


def group_advantages(batch: TensorDictBase, normalize: bool) -> Tensor:
    """For each token, its rollout's reward less its group's mean, over the standard deviation."""
    advantages = batch["reward"] - _of_group(batch, batch["reward"], "mean")
    if normalize:
        sizes = _of_group(batch, torch.ones_like(advantages), "sum")
        variances = _of_group(batch, advantages.square(), "sum") / (sizes - 1).clamp_min(1)
        advantages = advantages / (variances.sqrt() + 1e-4)
    given = batch["given_advantage"]
    return torch.where(given.isnan(), advantages.float()[:, None], given)


def best_of_group(batch: TensorDictBase) -> Tensor:
    """Whether no rollout of its group has a higher reward."""
    return batch["reward"] == _of_group(batch, batch["reward"], "amax")


def scored_by(log_probs: LogProbs, batch: TensorDictBase, chunks: int) -> Tensor:
    with torch.no_grad():
        return torch.cat([log_probs(part["tokens"], part[MASK]) for part in batch.chunk(chunks)])


def sampled_log_probs(log_probs: LogProbs, batch: TensorDictBase, chunks: int) -> Tensor:
    """Tokens that came without their own are taken to be from the model as it is now."""
    own = batch["log_prob"]
    if not own[batch[MASK]].isnan().any():
        return own
    return torch.where(own.isnan(), scored_by(log_probs, batch, chunks), own)


def _of_group(batch: TensorDictBase, values: Tensor, reduction: str) -> Tensor:
    group = batch["group"]
    totals = values.new_zeros(int(group.max()) + 1)
    return totals.scatter_reduce(0, group, values, reduction, include_self=False)[group]


def _row(group: ScoredGroup, rows: list[list[float]] | None, index: int) -> list[float]:
    return rows[index] if rows else [math.nan] * len(group.tokens[index])


def _advantages(group: ScoredGroup, index: int) -> list[float]:
    if any(own.get("set_advantage_to_zero") for own in (group.overrides or [])[index : index + 1]):
        return [0.0] * len(group.tokens[index])
    return _row(group, group.advantages, index)

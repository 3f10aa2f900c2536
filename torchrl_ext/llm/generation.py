"""Completions from a model in this process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from torchrl_ext.errors import NonFiniteError, UsageError
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.llm.prefixes import PrefixTree
from torchrl_ext.llm.rollouts import Completion


class LocalGenerator:
    """Samples the model's whole distribution, with no top-k or penalty that a loss would not see.

    `config` is the `generation` section. Sequences are computed together until they differ, and
    not at all once they have ended.
    """

    def __init__(self, model: LanguageModel, config: Mapping[str, Any]) -> None:
        self.model, self.tokenizer = model, model.tokenizer
        self.version: int | None = None
        self.batch_size, self._most_tokens = config["batch_size"], config["max_new_tokens"]

    def generate(
        self, prompts: Sequence[list[int]], n: int, greedy: bool = False
    ) -> list[list[Completion]]:
        longest, room = max(map(len, prompts), default=0), self.model.longest
        if room and longest + self._most_tokens > room:
            raise UsageError(
                f"A prompt of {longest:,} tokens and generation.max_new_tokens={self._most_tokens} "
                f"are more than the {room:,} that the model takes."
            )
        each = [prompt for prompt in prompts for _ in range(n)]
        completions: list[Completion] = []
        with torch.no_grad(), self.model.precision():
            for first in range(0, len(each), self.batch_size):
                completions += self._complete(each[first : first + self.batch_size], greedy)
        return [completions[first : first + n] for first in range(0, len(each), n)]

    def _complete(self, prompts: Sequence[list[int]], greedy: bool) -> list[Completion]:
        device = self.model.device
        tree = PrefixTree(prompts, device, grows=True)
        stops = torch.tensor(self.model.stop_tokens, dtype=torch.long, device=device)
        tokens = torch.full((len(prompts), self._most_tokens), -1, device=device)
        log_probs = torch.zeros(tokens.shape, device=device)
        going, rows = torch.arange(len(prompts), device=device), tree.rows
        for step in range(self._most_tokens):
            of_all = self.model.logits(tree, tree.tips()).log_softmax(-1)
            chosen = of_all.argmax(-1)[rows] if greedy else _drawn(of_all, rows)
            tokens[going, step], log_probs[going, step] = chosen, of_all[rows, chosen]
            goes_on = ~torch.isin(chosen, stops)
            if not goes_on.any():
                break
            going, rows = going[goes_on], tree.grow(rows[goes_on], chosen[goes_on])
        if not log_probs.isfinite().all():
            raise NonFiniteError("The model gives NaN or infinite logits. Try a lower optim.lr.")
        parts = zip(tokens.tolist(), log_probs.tolist(), (tokens >= 0).sum(1).tolist(), strict=True)
        return [Completion(own[:length], scores[:length]) for own, scores, length in parts]


def _drawn(log_probs: Tensor, rows: Tensor) -> Tensor:
    """A token from each of `rows`. `multinomial` would draw a number for every possible one."""
    sums = log_probs.exp().cumsum(-1)[rows]
    levels = torch.rand(len(rows), 1, device=rows.device) * sums[:, -1:]
    return torch.searchsorted(sums, levels, right=True)[:, 0].clamp(max=sums.shape[1] - 1)

"""TorchRL's LLM losses, on a batch of rollouts.

They get the trained tokens alone, as one row. Given padded rows, their KL terms and their
figures would be averaged over prompts and padding too. So every term is a mean over trained
tokens, which is also how `Descent` weighs the chunks of a batch.
"""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase, lazy_stack
from torch import Tensor, nn
from torchrl.objectives import llm

from torchrl_ext.envs.groups import MASK
from torchrl_ext.llm.model import LanguageModel

_REFERENCE = ("next", "ref_log_probs", "full")


class GRPOLoss(llm.GRPOLoss):
    """Reads `advantage` and the sampled `log_prob`, and with a `kl_coeff`, `ref_log_prob`."""

    def __init__(self, model: LanguageModel, kl_coeff: float, **options: Any) -> None:
        super().__init__(
            kl_to_ref_coeff=kl_coeff, entropy_bonus=False, device=model.device, **options
        )
        self._log_probs = model.log_probs  # As a submodule, frozen weights would be saved too.

    def forward(self, batch: TensorDictBase) -> dict[str, Tensor]:
        row = _trained_tokens(batch, self._log_probs(batch["tokens"], batch[MASK]))
        row["log_probs", "full"] = _picked(batch, "log_prob")
        row["advantage"] = _picked(batch, "advantage")[..., None]
        return _figures(super().forward(row))

    def _get_cur_log_prob(self, row: TensorDictBase) -> tuple[Tensor, Any, bool]:
        return row["current"], SimpleNamespace(mask=row["trained"]), False


class SFTLoss(llm.SFTLoss):
    """The negative log-likelihood of trained tokens. With a `kl_coeff`, it reads `ref_log_prob`."""

    def __init__(self, model: LanguageModel, kl_coeff: float) -> None:
        super().__init__(nn.Identity(), model.tokenizer, kl_to_ref_coeff=kl_coeff or None)
        self.set_keys(history="current", log_probs="current")  # which the identity hands on
        self._log_probs = model.log_probs

    def forward(self, batch: TensorDictBase) -> dict[str, Tensor]:
        row = _trained_tokens(batch, self._log_probs(batch["tokens"], batch[MASK]))
        row["masks"] = dict.fromkeys(("all_assistant_mask", "all_attention_mask"), row["trained"])
        return _figures(super().forward(lazy_stack(row.unbind(0))))  # It takes only ragged rows.


def _trained_tokens(batch: TensorDictBase, log_probs: Tensor) -> TensorDict:
    current = log_probs[batch[MASK]][None]
    row = TensorDict(current=current, trained=torch.ones_like(current).bool(), batch_size=[1])
    row["tokens", "full"] = _picked(batch, "tokens")
    if "ref_log_prob" in batch:
        row[_REFERENCE] = _picked(batch, "ref_log_prob")
    return row


def _picked(batch: TensorDictBase, key: str) -> Tensor:
    return batch[key][batch[MASK]][None]


def _figures(output: Any) -> dict[str, Tensor]:
    return {name: value.mean() for name, value in output.items() if isinstance(value, Tensor)}

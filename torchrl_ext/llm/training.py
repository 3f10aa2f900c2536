"""The parts that a language model's script is built from."""

from torchrl_ext.errors import missing_extra

try:
    from torchrl_ext.llm.agent import LanguageAgent
    from torchrl_ext.llm.batches import (
        best_of_group,
        group_advantages,
        sampled_log_probs,
        scored_by,
    )
    from torchrl_ext.llm.losses import GRPOLoss, SFTLoss
    from torchrl_ext.llm.model import LanguageModel
    from torchrl_ext.llm.run import LanguageRun
except ModuleNotFoundError as error:
    raise missing_extra(f"A language model lacks {error.name}. It", "llm") from None

__all__ = [
    "GRPOLoss",
    "LanguageAgent",
    "LanguageModel",
    "LanguageRun",
    "SFTLoss",
    "best_of_group",
    "group_advantages",
    "sampled_log_probs",
    "scored_by",
]

"""Handing a list of critics to a TorchRL loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensordict import TensorDict
from torch import nn

Loss = TypeVar("Loss")


def with_critics(
    kind: Callable[..., Loss], actor: nn.Module, critics: Sequence[nn.Module], **options: Any
) -> Loss:
    """`kind(actor, critics)`, which trains each critic from the weights that it has.

    By itself, TorchRL never trains a list of one critic, and redraws the weights of a bare one.
    """
    if len(critics) > 1:
        return kind(actor, list(critics), num_qvalue_nets=len(critics), **options)
    loss: Any = kind(actor, critics[0], num_qvalue_nets=1, **options)
    weights = TensorDict.from_module(critics[0]).data.unsqueeze(0)
    for name, stacked in loss.named_children():
        if name.endswith("qvalue_network_params"):
            stacked.data.update_(weights)
    return loss

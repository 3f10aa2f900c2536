"""Handing a list of critics to a TorchRL loss."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tensordict import TensorDict
from torch import nn

from torchrl_ext.errors import UsageError


def with_critics[Loss](
    kind: Callable[..., Loss], actor: nn.Module, critics: Sequence[nn.Module], **options: Any
) -> Loss:
    """`kind(actor, critics)`, which trains each critic from the weights that it has.

    By itself, TorchRL never trains a list of one critic, and redraws the weights of a bare one.
    """
    first = critics[0]
    if len(list(first.parameters())) < len(list(first.named_parameters(remove_duplicate=False))):
        raise UsageError("The model uses one weight in two places, which an ensemble would untie.")
    # Torch cannot vectorise its recurrent layers over an ensemble.
    loops = any(isinstance(layer, nn.RNNBase | nn.RNNCellBase) for layer in first.modules())
    given = list(critics) if len(critics) > 1 else first
    loss: Any = kind(actor, given, num_qvalue_nets=len(critics), **options)
    loss.deactivate_vmap = loops  # Not every loss takes it as an argument.
    loss.set_vmap_randomness("different")  # each critic's own dropout and noise
    if len(critics) == 1:
        weights = TensorDict.from_module(first)
        for name, stacked in loss.named_children():
            if name.endswith("qvalue_network_params"):
                stacked.data.update_(weights.data.unsqueeze(0))
        for key, weight in weights.items(True, True):
            loss.qvalue_network_params[key].requires_grad_(weight.requires_grad)
    return loss

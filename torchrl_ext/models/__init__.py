"""Actors, critics and policies, built from a group's spaces and the `model` config."""

from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.actors import (
    Actor,
    DeterministicActor,
    QActor,
    SquashedGaussianActor,
    StochasticActor,
)
from torchrl_ext.models.critics import DiscreteQCritic, QCritic, ValueCritic
from torchrl_ext.models.layers import running_statistics
from torchrl_ext.models.network import Network
from torchrl_ext.models.policy import Policy

__all__ = [
    "ActionLayout",
    "Actor",
    "DeterministicActor",
    "DiscreteQCritic",
    "Network",
    "Policy",
    "QActor",
    "QCritic",
    "SquashedGaussianActor",
    "StochasticActor",
    "ValueCritic",
    "running_statistics",
]

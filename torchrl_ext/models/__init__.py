"""Actors, critics and policies, built from a group's spaces and the `model` config."""

from torchrl_ext.models.actors import Actor, SquashedGaussianActor, StochasticActor
from torchrl_ext.models.critics import QCritic, ValueCritic
from torchrl_ext.models.network import Network
from torchrl_ext.models.policy import Policy

__all__ = [
    "Actor",
    "Network",
    "Policy",
    "QCritic",
    "SquashedGaussianActor",
    "StochasticActor",
    "ValueCritic",
]

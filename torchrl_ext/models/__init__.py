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
from torchrl_ext.models.decision_transformer import DecisionTransformer
from torchrl_ext.models.layers import running_statistics
from torchrl_ext.models.mixers import Mixer
from torchrl_ext.models.network import Network
from torchrl_ext.models.policy import Controller, Policy
from torchrl_ext.models.team_models import TeamModel

__all__ = [
    "ActionLayout",
    "Actor",
    "Controller",
    "DecisionTransformer",
    "DeterministicActor",
    "DiscreteQCritic",
    "Mixer",
    "Network",
    "Policy",
    "QActor",
    "QCritic",
    "SquashedGaussianActor",
    "StochasticActor",
    "TeamModel",
    "ValueCritic",
    "running_statistics",
]

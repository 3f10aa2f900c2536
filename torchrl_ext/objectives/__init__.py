"""What TorchRL's objectives lack. Recipes take every other loss from TorchRL as it is."""

from torchrl_ext.objectives.advantage import Advantage, VTrace
from torchrl_ext.objectives.cql import CQLLoss, DiscreteCQLLoss
from torchrl_ext.objectives.dqn import DistributionalDQNLoss, DQNLoss
from torchrl_ext.objectives.ensembles import with_critics
from torchrl_ext.objectives.mixing import MixedDQNLoss
from torchrl_ext.objectives.online_dt import OnlineDTLoss
from torchrl_ext.objectives.ppo import ClipPPOLoss
from torchrl_ext.objectives.r2d2 import R2D2Loss
from torchrl_ext.objectives.redq import REDQLoss

__all__ = [
    "Advantage",
    "CQLLoss",
    "ClipPPOLoss",
    "DQNLoss",
    "DiscreteCQLLoss",
    "DistributionalDQNLoss",
    "MixedDQNLoss",
    "OnlineDTLoss",
    "R2D2Loss",
    "REDQLoss",
    "VTrace",
    "with_critics",
]

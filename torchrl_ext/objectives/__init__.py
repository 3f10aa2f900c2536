"""What TorchRL's objectives lack. Recipes take every other loss from TorchRL as it is."""

from torchrl_ext.objectives.advantage import Advantage
from torchrl_ext.objectives.ppo import ClipPPOLoss

__all__ = ["Advantage", "ClipPPOLoss"]

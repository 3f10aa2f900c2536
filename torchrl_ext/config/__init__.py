"""From a recipe's name and overrides to a checked config. Nothing here imports torch."""

from torchrl_ext.config.compose import compose
from torchrl_ext.config.loader import recipe_names

__all__ = ["compose", "recipe_names"]

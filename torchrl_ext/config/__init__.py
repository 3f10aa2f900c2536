"""From a recipe's name and overrides to a checked config. Nothing here imports torch."""

from torchrl_ext.config.compose import compose, recipe_names

__all__ = ["compose", "recipe_names"]

"""Hydra configs: one file per recipe, and the groups that they choose from."""

"""The keys of the bandit recipe."""

from torchrl_ext.config.rules.kinds import Rule

RULES: dict[str, Rule] = {}

"""The keys of the model-based recipes."""

from torchrl_ext.config.rules.kinds import Rule

RULES: dict[str, Rule] = {}

"""The keys of the offline and imitation recipes."""

from torchrl_ext.config.rules.kinds import Rule

RULES: dict[str, Rule] = {}

"""The keys of scenarios, curricula and the skills recipe."""

from torchrl_ext.config.rules.kinds import Rule

RULES: dict[str, Rule] = {}

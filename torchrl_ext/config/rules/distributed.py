"""The keys of actors, learners and Ray."""

from torchrl_ext.config.rules.kinds import Rule

RULES: dict[str, Rule] = {}

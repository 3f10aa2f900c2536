"""The keys of the bandit and imitation recipes."""

from torchrl_ext.config.rules.kinds import (
    NOT_NEGATIVE,
    POSITIVE,
    Rule,
    count,
    list_of,
    one_of,
    scheduled,
)

UNREAD = {"bandit": ("gamma", "buffer.n_step")}

RULES: dict[str, Rule] = {
    "strategy": one_of("epsilon_greedy", "linucb"),
    "linucb.alpha": NOT_NEGATIVE,
    "linucb.ridge": POSITIVE,
    "discriminator.hidden": list_of(count(1)),
    "discriminator.lr": scheduled(NOT_NEGATIVE),
    "discriminator.noise": NOT_NEGATIVE,
    "discriminator.every": count(1),
}

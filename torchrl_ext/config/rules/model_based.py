"""The keys of the model-based recipes."""

from torchrl_ext.config.rules.kinds import (
    FLAG,
    NOT_NEGATIVE,
    Rule,
    between,
    count,
    one_of,
    or_else,
    scheduled,
)

UNREAD = {"dreamer": ("buffer.keep_memory",)}

RULES: dict[str, Rule] = {
    "buffer.keep_memory": FLAG,
    "model.blocks": count(0),
    "model.variables": count(1),
    "model.classes": count(2),
    "model.bins": count(3),
    "model.channels": count(1),
    "loss.lambda_reco": NOT_NEGATIVE,
    "loss.lambda_dynamic": NOT_NEGATIVE,
    "loss.lambda_representation": NOT_NEGATIVE,
    "loss.free_bits": NOT_NEGATIVE,
    "imagination.starts": or_else(count(1), None),
    "imagination.horizon": count(1),
    "imagination.lmbda": between(0, 1),
    "imagination.entropy_bonus": NOT_NEGATIVE,
    "imagination.gradient": one_of("auto", "dynamics", "reinforce"),
    "actor_lr": or_else(scheduled(NOT_NEGATIVE), None),
}

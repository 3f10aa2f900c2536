"""The keys of the recipes for language models."""

from torchrl_ext.config.rules.kinds import (
    FLAG,
    MAPPING,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    TEXT,
    Rule,
    count,
    list_of,
    one_of,
    or_else,
    scheduled,
)

CHANGEABLE = (
    *("hub.address", "hub.max_staleness", "task.timeout", "tracing", "generation.batch_size"),
)

UNREAD = dict.fromkeys(("grpo", "expert_iteration"), ("logger.video",))

RULES: dict[str, Rule] = {
    "task.id": or_else(TEXT, None),
    "task.kwargs": MAPPING,
    "task.timeout": or_else(POSITIVE, None),
    "tracing": FLAG,
    "model.precision": one_of("auto", "float32", "bfloat16"),
    "model.lora.rank": count(0),
    "model.lora.alpha": POSITIVE,
    "model.lora.targets": or_else(list_of(TEXT), "all-linear"),
    "generation.max_new_tokens": count(1),
    "generation.temperature": POSITIVE,
    "generation.batch_size": count(1),
    "prompts_per_round": count(1),
    "group_size": count(1),
    "kl_coeff": NOT_NEGATIVE,
    "clip_epsilon_high": or_else(scheduled(NOT_NEGATIVE), None),
    "reward_above": or_else(NUMBER, None),
    "hub.address": or_else(TEXT, None),
    "hub.max_staleness": count(0),
    "hub.max_tokens": count(2),
}

"""The keys of actors, learners and Ray."""

import re

from torchrl_ext.config.rules.kinds import (
    FLAG,
    MAPPING,
    NOT_NEGATIVE,
    POSITIVE,
    Rule,
    between,
    count,
    one_of,
)


def _is_address(value: object) -> bool:
    match = re.fullmatch(r"[^/\s]+:(\d{1,5})", str(value))
    return value in (None, "auto") or (match is not None and int(match[1]) < 2**16)


CHANGEABLE = ("collector.timeout", "ray")

RULES: dict[str, Rule] = {
    "collector.name": one_of("fast", "direct", "process", "actors", "ray"),
    "collector.workers": count(1),
    "collector.sync": FLAG,
    "collector.timeout": POSITIVE,
    "ray.address": Rule("host:port, auto, or null for a Ray of its own", _is_address),
    "ray.runtime_env": MAPPING,
    "ray.actor_options": MAPPING,
    "buffer.prefetch": count(0),
    "buffer.actor_priorities": FLAG,
    "actor.epsilon_spread": NOT_NEGATIVE,
    "loss.n_step": count(1),
    "loss.max_share": between(0, 1),
    "loss.rescale": FLAG,
    "vtrace.lmbda": between(0, 1),
    "vtrace.max_rho": POSITIVE,
    "vtrace.max_c": POSITIVE,
    "vdn": FLAG,
}

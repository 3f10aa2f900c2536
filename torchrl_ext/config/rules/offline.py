"""The keys of the offline and imitation recipes."""

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.rules.kinds import (
    FLAG,
    NOT_NEGATIVE,
    NUMBER,
    POSITIVE,
    SHARE,
    TEXT,
    Rule,
    count,
    list_of,
    one_of,
    or_else,
)

_REFERENCES = Rule(
    "a random policy's return and an expert's higher one, like [-20,3000]",
    lambda v: list_of(NUMBER, 2).accepts(v) and v[0] < v[1],
)

# A run fills these in from its dataset, unless they have another value than this.
FROM_DATASET: dict[str, object] = {
    "dataset.id": None,
    "env.suite": "gym",
    "env.id": "auto",
    "env.kwargs": {},
    "env.max_steps": None,
    "env.scenario": {},
    "eval.reference_returns": "auto",
}

# `dataset.id` is for a file that has moved: the run checks its contents.
CHANGEABLE = ("dataset.id", "dataset.memory_map", "online.after")

_FOR_COLLECTING = ("collector", "self_play", "env.curriculum")
UNREAD = {
    **dict.fromkeys(("bc", "decision_transformer", "online_dt"), ("gamma", *_FOR_COLLECTING)),
    **dict.fromkeys(("iql", "discrete_iql", "cql", "discrete_cql"), ("self_play",)),
    "td3_bc": _FOR_COLLECTING,
}

RULES: dict[str, Rule] = {
    "env.id": or_else(TEXT, None),
    "dataset.id": or_else(TEXT, None),
    "dataset.time_limit": or_else(count(1), None),
    "dataset.ends": or_else(one_of("terminal", "timeout"), None),
    "dataset.actions": or_else(one_of("discrete", "continuous"), None),
    "dataset.memory_map": or_else(FLAG, None),
    "dataset.default_env": TEXT,
    "dataset.quality": one_of("mixed", "expert"),
    "dataset.episodes": count(1),
    "dataset.teacher_frames": or_else(count(1), None),
    "eval.reference_returns": or_else(or_else(_REFERENCES, "auto"), None),
    "eval.target_return": or_else(NUMBER, None),
    "normalize.rewards": FLAG,
    "online.after": or_else(count(0), None),
    "online.share": SHARE,
    "online.updates_per_frame": POSITIVE,
    "online.buffer_size": count(1),
    "loss.alpha": NOT_NEGATIVE,
    "loss.expectile": Rule("a number between 0 and 1", lambda v: SHARE.accepts(v) and v < 1),
    "loss.temperature": POSITIVE,
    "loss.min_q_weight": NOT_NEGATIVE,
    "loss.num_random": count(1),
    "loss.max_q_backup": FLAG,
    "loss.deterministic_backup": FLAG,
    "loss.with_lagrange": FLAG,
    "loss.lagrange_thresh": NUMBER,
    "actor.width": count(2),
    "actor.layers": count(1),
    "actor.heads": count(1),
}


def left_open(cfg: DictConfig) -> set[str]:
    """The keys whose saved values a run of `cfg` finds for itself."""
    defaults = FROM_DATASET.items() if "dataset" in cfg else ()
    return {key for key, value in defaults if OmegaConf.select(cfg, key) == value}

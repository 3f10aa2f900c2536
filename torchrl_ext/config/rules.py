"""The values that each config key can take."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.errors import UsageError, unknown


class Rule(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]
    is_count: bool = False
    names: tuple[str, ...] = ()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def count(least: int) -> Rule:
    expected = f"a whole number of at least {least}"
    return Rule(expected, lambda v: _is_number(v) and v == int(v) and v >= least, is_count=True)


def between(low: float, high: float) -> Rule:
    return Rule(f"a number from {low} to {high}", lambda v: _is_number(v) and low <= v <= high)


def one_of(*names: str) -> Rule:
    return Rule(f"one of {', '.join(names)}", lambda v: v in names, names=names)


def or_else(rule: Rule, other: str | None) -> Rule:
    return rule._replace(
        expected=f"{rule.expected}, or {other or 'null'}",
        accepts=lambda v: v == other or rule.accepts(v),
    )


def list_of(rule: Rule, length: int | None = None) -> Rule:
    return Rule(
        f"a list{f' of {length}' if length else ''}, each {rule.expected}",
        lambda v: isinstance(v, list) and length in (None, len(v)) and all(map(rule.accepts, v)),
    )


def scheduled(rule: Rule) -> Rule:
    def accepts(value: Any) -> bool:
        if not isinstance(value, Mapping):
            return rule.accepts(value)
        over = value.get("over", 1)
        return (
            {"start", "end"} <= value.keys() <= {"start", "end", "over", "shape"}
            and rule.accepts(value["start"])
            and (rule.accepts(value["end"]) or value["end"] == 0)
            and POSITIVE.accepts(over)
            and over <= 1
            and value.get("shape", "linear") in ("linear", "cosine")
        )

    return Rule(f"{rule.expected}, or a schedule like {{start: 0.1, end: 0}}", accepts)


NUMBER = Rule("a number", _is_number)
POSITIVE = Rule("a number above 0", lambda v: _is_number(v) and v > 0)
NOT_NEGATIVE = Rule("a number of at least 0", lambda v: _is_number(v) and v >= 0)
BELOW_ONE = Rule("a number from 0 to below 1", lambda v: _is_number(v) and 0 <= v < 1)
SHARE = Rule("a number above 0 and at most 1", lambda v: _is_number(v) and 0 < v <= 1)
FLAG = Rule("true or false", lambda v: isinstance(v, bool))
TEXT = Rule("text", lambda v: isinstance(v, str) and bool(v))
MAPPING = Rule("a mapping like {name: value}", lambda v: isinstance(v, Mapping))
NORM = or_else(one_of("layer", "batch"), None)
INTERVAL = or_else(count(0), "auto")

RULES: dict[str, Rule] = {
    "script": TEXT,
    "seed": count(0),
    "frames": count(1),
    "gamma": between(0, 1),
    "device": Rule(
        "auto, cpu, cuda or cuda:N", lambda v: bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", str(v)))
    ),
    "compile": Rule(
        "auto, true, false or trace", lambda v: isinstance(v, bool) or v in ("auto", "trace")
    ),
    "threads": or_else(count(1), "auto"),
    "imports": Rule("a list of modules", lambda v: TEXT.accepts(v) or list_of(TEXT).accepts(v)),
    "out": or_else(TEXT, None),
    "resume": or_else(TEXT, None),
    "start_from": or_else(TEXT, None),
    "progress": FLAG,
    "log_every": INTERVAL,
    "eval.every": INTERVAL,
    "eval.episodes": count(1),
    "eval.max_steps": or_else(count(1), None),
    "eval.metric": TEXT,
    "checkpoint.every": INTERVAL,
    "checkpoint.keep": count(1),
    "env.suite": TEXT,
    "env.id": TEXT,
    "env.kwargs": MAPPING,
    "env.num_envs": count(1),
    "env.workers": count(0),
    "env.max_steps": or_else(count(1), None),
    "env.transforms": list_of(MAPPING),
    "env.clip_rewards": FLAG,
    "env.end_on_life_loss": FLAG,
    "env.groups": Rule(
        "a mapping like {team: [agent_0, agent_1]}",
        lambda v: MAPPING.accepts(v) and all(map(list_of(TEXT).accepts, v.values())),
    ),
    "env.state": FLAG,
    "env.continuous_actions": or_else(FLAG, None),
    "groups": Rule(
        "a mapping like {team: {key: value}}",
        lambda v: MAPPING.accepts(v) and all(map(MAPPING.accepts, v.values())),
    ),
    "self_play.pool": count(0),
    "self_play.snapshot_every": or_else(count(1), "auto"),
    "self_play.swap_every": count(1),
    "self_play.latest_share": BELOW_ONE,
    "model.id": TEXT,
    "model.kwargs": MAPPING,
    "model.hidden": list_of(count(1)),
    "model.activation": one_of("relu", "tanh", "elu", "gelu", "silu"),
    "model.init": one_of("default", "orthogonal"),
    "model.dropout": BELOW_ONE,
    "model.norm": NORM,
    "model.noisy": FLAG,
    "model.image": TEXT,
    "model.encoders": MAPPING,
    "model.share_params": FLAG,
    "model.agent_ids": FLAG,
    "model.position": Rule(
        "a list of indices into the observation, the name of one of its keys, or null",
        lambda v: v is None or TEXT.accepts(v) or (bool(v) and list_of(count(0)).accepts(v)),
    ),
    "model.memory": or_else(one_of("gru", "lstm"), None),
    "model.memory_size": count(1),
    "model.sequence_length": count(1),
    "collector.name": one_of("fast", "direct", "process"),
    "collector.workers": count(1),
    "buffer.size": count(1),
    "buffer.storage": one_of("auto", "memory", "gpu", "disk"),
    "buffer.n_step": count(1),
    "buffer.prioritized": FLAG,
    "buffer.alpha": NOT_NEGATIVE,
    "buffer.beta": scheduled(between(0, 1)),
    "buffer.sequences": FLAG,
    "buffer.burn_in": count(0),
    "logger.name": one_of("local", "wandb", "tensorboard", "mlflow"),
    "logger.project": TEXT,
    "logger.kwargs": MAPPING,
    "optim.name": one_of("adam", "rmsprop"),
    "optim.lr": scheduled(NOT_NEGATIVE),
    "optim.betas": list_of(BELOW_ONE, 2),
    "optim.eps": POSITIVE,
    "optim.weight_decay": NOT_NEGATIVE,
    "optim.max_grad_norm": or_else(POSITIVE, None),
    "normalize.observations": FLAG,
    "normalize.returns": FLAG,
    "rollout_steps": count(1),
    "batch_size": or_else(count(1), None),
    "epochs": count(1),
    "gae_lambda": between(0, 1),
    "target_kl": or_else(POSITIVE, None),
    "clip_epsilon": scheduled(BELOW_ONE),
    "entropy_coeff": scheduled(NOT_NEGATIVE),
    "loss.critic_coeff": POSITIVE,
    "loss.clip_value": or_else(POSITIVE, None),
    "normalize.advantages": FLAG,
    "chunks": count(1),
    "rollouts_kept": count(1),
    "critic_lr": or_else(scheduled(NOT_NEGATIVE), None),
    "actor.log_std_init": NUMBER,
    "actor.scale_actions": FLAG,
    "critic.centralized": FLAG,
    "critic.id": or_else(TEXT, None),
    "critic.kwargs": or_else(MAPPING, None),
    "critic.hidden": or_else(list_of(count(1)), None),
    "critic.share_params": or_else(FLAG, None),
    "critic.dropout": or_else(BELOW_ONE, None),
    "critic.norm": NORM,
    "warmup_frames": count(0),
    "updates_per_frame": POSITIVE,
    "num_critics": count(1),
    "policy_delay": count(1),
    "tau": or_else(SHARE, None),
    "loss.alpha_init": POSITIVE,
    "loss.fixed_alpha": FLAG,
    "target_entropy": or_else(NUMBER, "auto"),
    "entropy_share": between(0, 1),
    "quantiles": count(1),
    "dropped_quantiles": count(0),
    "critics_per_target": count(1),
    "exploration_noise": scheduled(NOT_NEGATIVE),
    "loss.policy_noise": NOT_NEGATIVE,
    "loss.noise_clip": NOT_NEGATIVE,
    "target_every": count(1),
    "epsilon": scheduled(between(0, 1)),
    "actor.dueling": FLAG,
    "actor.atoms": count(1),
    "actor.v_min": NUMBER,
    "actor.v_max": NUMBER,
    "mixer.kind": one_of("qmix", "vdn"),
    "mixer.width": count(1),
    "loss.double_dqn": FLAG,
    "loss.loss_function": one_of("l2", "smooth_l1"),
}


def check_values(cfg: DictConfig, keys: set[str]) -> None:
    """Refuse an impossible value of any of `keys`, and make counts like `1e5` integers."""
    absent = object()
    for key, rule in RULES.items():
        value = OmegaConf.select(cfg, key, default=absent)
        if key not in keys or value is absent:
            continue
        value = OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
        if not rule.accepts(value):
            if rule.names and isinstance(value, str):
                raise unknown(key, value, rule.names)
            raise UsageError(f"{key} must be {rule.expected}, not {value!r}.")
        if rule.is_count and isinstance(value, float):
            OmegaConf.update(cfg, key, int(value))
    if "tau" in keys and cfg.tau is None and "target_every" not in keys:
        raise UsageError(f"tau must be {SHARE.expected} in a recipe that has no target_every.")

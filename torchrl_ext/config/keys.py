"""Nested configs as dotted keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.rules import RULES

_SCHEDULE_KEYS = {"start", "end", "over", "shape"}
# How a run is carried out and watched, as against what it learns.
CIRCUMSTANCES = (
    *("device", "compile", "threads", "progress", "imports", "log_every", "logger", "checkpoint"),
    *("ray", "out", "resume", "tracing", "env.timeout", "task.timeout"),
)


def flatten(
    config: Mapping[Any, Any],
    is_whole: Callable[[str, Any], bool] = lambda key, value: False,
    prefix: str = "",
) -> dict[str, Any]:
    """A mapping that is empty, or that `is_whole`, counts as a value."""
    plain: Any = OmegaConf.to_container(config) if OmegaConf.is_config(config) else config
    flat: dict[str, Any] = {}
    for name, value in plain.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and value and not is_whole(key, value):
            flat |= flatten(value, is_whole, f"{key}.")
        else:
            flat[key] = value
    return flat


def settings(config: Mapping[Any, Any]) -> dict[str, Any]:
    """Like `flatten`, but a schedule or a mapping such as `env.kwargs` stays one value."""
    return flatten(config, lambda key, value: key in RULES or is_schedule(value))


def essentials(config: Mapping[Any, Any]) -> dict[str, Any]:
    """The `settings` that make one experiment differ from another."""
    found = settings(config).items()
    return {k: v for k, v in found if not any(is_within(k, each) for each in CIRCUMSTANCES)}


def task_of(cfg: DictConfig) -> str | None:
    """The name of a run's env, or of its language task. None if it has only a dataset."""
    return (cfg.task.id or "hub") if "env" not in cfg else cfg.env.id


def is_schedule(value: Any) -> bool:
    return isinstance(value, Mapping) and {"start", "end"} <= value.keys() <= _SCHEDULE_KEYS


def is_within(key: str, parent: str) -> bool:
    return f"{key}.".startswith(f"{parent}.")

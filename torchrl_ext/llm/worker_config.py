"""A worker's settings: its command line, over what the trainer has told the hub."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torchrl_ext import registry
from torchrl_ext.config import compose
from torchrl_ext.config.keys import is_within
from torchrl_ext.errors import UsageError
from torchrl_ext.llm.hub.client import DEFAULT_ADDRESS
from torchrl_ext.llm.hub.messages import Trainer
from torchrl_ext.llm.tasks.task import factory_of
from torchrl_ext.plain_data import from_config

_TRAINERS_BY_DEFAULT = ("task", "generation", "model", "group_size", "prompts_per_round", "seed")
_OWN = ("device", "threads", "imports", "out", "logger", "tracing")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The flags of `torchrl-ext worker`. No config holds them, so no file or tracker does."""

    hub: str = DEFAULT_ADDRESS
    name: str | None = None
    weight: float = 1.0
    min_share: float | None = None
    server: str | None = None
    server_model: str | None = None
    key_env: str | None = None
    patience: float = 300
    config_dir: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and self.name != _env_type(self.name):
            raise UsageError("--name takes up to 100 letters, digits, dots, dashes or underscores.")
        if not (0 < self.weight < math.inf and 0 <= (self.min_share or 0) <= 1):
            raise UsageError("--weight must be above 0, and --min-share from 0 to 1.")
        if not self.server and (self.server_model or self.key_env):
            raise UsageError("--server-model and --key-env need a --server.")


class WorkerConfig:
    """Checks the overrides at once, so that a mistake does not wait for a trainer."""

    def __init__(self, overrides: Collection[str], options: Options) -> None:
        self._given = {override.partition("=")[0].lstrip("+~") for override in overrides}
        for key in sorted(self._given):
            if key.partition(".")[0] not in (taken := (*_TRAINERS_BY_DEFAULT, *_OWN)):
                raise UsageError(f"A worker has no key {key}. It takes {', '.join(taken)}.")
        self._own = from_config(compose("grpo", *overrides, config_dir=options.config_dir))
        self._name, self._names_task = options.name, bool(self._given & {"task", "task.id"})
        registry.import_modules(self._own["imports"])
        if self._names_task and self._own["task"]["id"]:
            factory_of(self._own["task"]["id"])

    def under(self, trainer: Trainer) -> dict[str, Any]:
        """It stays out of OmegaConf, which would fill `${oc.env:KEY}` into text from the hub."""
        config = {key: self._own[key] for key in ("recipe", *_TRAINERS_BY_DEFAULT, *_OWN)}
        for key in trainer.shared.keys() & _TRAINERS_BY_DEFAULT:
            config[key] = self._merged(key, self._own[key], trainer.shared[key])
        if self._names_task:  # The trainer's arguments are for its own task alone.
            own, trainers = self._own["task"], trainer.shared.get("task", {})
            kwargs = trainers.get("kwargs", {}) if trainers.get("id") == own["id"] else {}
            config["task"] = own | {"kwargs": kwargs | own["kwargs"]}
        self._check_task(config["task"]["id"])
        config["name"] = self._name or _env_type(config["task"]["id"])
        logger = config["logger"] = dict(config["logger"])
        if trainer.wandb_project and "logger.project" not in self._given:
            logger["project"] = trainer.wandb_project
        config["group"] = trainer.wandb_group
        return config

    def _merged(self, key: str, own: Any, trainers: Any) -> Any:
        if isinstance(own, Mapping) and isinstance(trainers, Mapping):
            inner = {
                k: self._merged(f"{key}.{k}", own[k], trainers[k]) for k in own if k in trainers
            }
            return {**own, **trainers, **inner}
        return own if any(is_within(key, given) for given in self._given) else trainers

    def _check_task(self, name: str | None) -> None:
        if name is None:
            raise UsageError("The trainer names no task. Give the worker one: task=arithmetic.")
        if ":" in name and not self._names_task:
            raise UsageError(
                f"A worker runs no code that only the hub names. Start it with task.id={name:.200}"
            )


def _env_type(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).lstrip(".-")[:100] or "task"

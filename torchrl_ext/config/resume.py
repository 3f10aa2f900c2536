"""The config of a resumed run: the saved one, with the few changes that cannot spoil it."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import yaml
from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.keys import flatten, is_within
from torchrl_ext.errors import UsageError

_CHANGEABLE = (
    "frames",
    "device",
    "compile",
    "threads",
    "progress",
    "imports",
    "log_every",
    "logger",
    "checkpoint",
    "eval.every",
    "eval.episodes",
    "eval.max_steps",
)


def saved_config(run_dir: Path) -> DictConfig:
    path = run_dir / "config.yaml"
    if not path.is_file():
        raise UsageError(f"{run_dir} is not a run's folder: it has no config.yaml.")
    try:
        saved = OmegaConf.load(path)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}") from None
    if not isinstance(saved, DictConfig) or "recipe" not in saved:
        raise UsageError(f"{path} is not the config of a run.")
    return saved


def resumed(asked: DictConfig, named: Collection[str], implied: Collection[str]) -> DictConfig:
    """The saved config. Overrides set the `named` keys of `asked`, and groups `implied` ones."""
    run_dir = Path(asked.resume).expanduser()
    if asked.out and Path(asked.out).expanduser().resolve() != run_dir.resolve():
        raise UsageError("A run resumes in its own folder, so leave out `out`.")
    cfg = saved_config(run_dir)
    if (cfg.recipe, cfg.script) != (asked.recipe, asked.script):
        raise UsageError(
            f"{run_dir} is a run of {cfg.recipe} ({cfg.script}), not of {asked.recipe} "
            f"({asked.script})."
        )
    cfg.resume = str(run_dir)
    for key, value in flatten(OmegaConf.to_container(asked)).items():  # type: ignore[arg-type]
        kept = OmegaConf.select(cfg, key)
        if key in ("out", "resume") or kept == value:
            continue
        is_named = any(is_within(key, name) for name in named)
        if any(is_within(key, changeable) for changeable in _CHANGEABLE):
            if is_named:
                OmegaConf.update(cfg, key, value)
        elif is_named or key in implied:
            raise UsageError(
                f"A resumed run keeps its settings, and {key} was {kept!r}, not {value!r}. "
                f"These can change: {', '.join(_CHANGEABLE)}."
            )
    OmegaConf.set_struct(cfg, True)
    return cfg

"""The config of a resumed run: the saved one, with the few changes that cannot spoil it."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.folders import SWEEP_FILE
from torchrl_ext.config.keys import flatten, is_within, settings
from torchrl_ext.config.loader import read_yaml
from torchrl_ext.config.overrides import FOLDER_KEYS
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
    if (run_dir / SWEEP_FILE).exists():
        raise UsageError(f"{run_dir} holds a sweep. To go on, run it again with the same `out`.")
    if not path.is_file():
        raise UsageError(f"{run_dir} is not a run's folder: it has no config.yaml.")
    _, saved = read_yaml(path)
    if not {"recipe", "script"} <= set(saved):
        raise UsageError(f"{path} is not the config of a run.")
    return saved


def resumed(asked: DictConfig, named: Collection[str], implied: Collection[str]) -> DictConfig:
    """The saved config. Overrides set the `named` keys of `asked`, and groups `implied` ones."""
    run_dir = Path(str(asked.resume)).expanduser()
    if asked.out and Path(str(asked.out)).expanduser().resolve() != run_dir.resolve():
        raise UsageError("A run resumes in its own folder, so leave out `out`.")
    cfg = saved_config(run_dir)
    if cfg.recipe != asked.recipe:
        raise UsageError(f"{run_dir} is a run of {cfg.recipe}, not of {asked.recipe}.")
    if cfg.script != asked.script:
        raise UsageError(f"{run_dir} is a run of the script {cfg.script}, not of {asked.script}.")
    saved, saved_parts = settings(cfg), flatten(cfg)
    for key, value in settings(asked).items():
        if key not in saved:  # newer than the run
            OmegaConf.update(cfg, key, value)
            continue
        for part, wanted in flatten({key: value}).items():
            is_named = any(is_within(part, name) or is_within(name, part) for name in named)
            if key in FOLDER_KEYS or saved_parts.get(part, ...) == wanted:
                continue
            if any(is_within(key, changeable) for changeable in _CHANGEABLE):
                if is_named:
                    OmegaConf.update(cfg, part, wanted)
            elif is_named or part in implied:
                raise UsageError(
                    f"A resumed run keeps its settings, and {key} was {saved[key]!r}, not "
                    f"{value!r}. These can change: {', '.join(_CHANGEABLE)}."
                )
    cfg.resume = str(run_dir)
    return cfg

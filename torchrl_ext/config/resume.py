"""A saved config, with the few changes that resuming or evaluating its run allows."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.folders import SWEEP_FILE
from torchrl_ext.config.keys import flatten, is_within, settings
from torchrl_ext.config.loader import Loader, read_yaml
from torchrl_ext.config.overrides import FOLDER_KEYS, apply, parse
from torchrl_ext.config.rules import CHANGEABLE, check_values
from torchrl_ext.errors import UsageError, unknown

_FOR_EVALUATION = ("env", "groups", "eval", "seed", "imports", "task", "generation")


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
        is_changeable = any(is_within(key, each) for each in CHANGEABLE)
        if key not in saved or (is_changeable and key in named):  # newer than the run, or retyped
            OmegaConf.update(cfg, key, value, merge=False)
            continue
        for part, wanted in flatten({key: value}).items():
            is_named = any(is_within(part, name) or is_within(name, part) for name in named)
            if key in FOLDER_KEYS or saved_parts.get(part, ...) == wanted:
                continue
            if is_changeable:
                if is_named:
                    OmegaConf.update(cfg, part, wanted)
            elif is_named or part in implied:
                changeable = [c for c in CHANGEABLE if any(is_within(k, c) for k in saved)]
                raise UsageError(
                    f"A resumed run keeps its settings, and {key} was {saved[key]!r}, not "
                    f"{value!r}. These can change: {', '.join(changeable)}."
                )
    cfg.resume = str(run_dir)
    return cfg


def for_evaluation(run_dir: Path, overrides: Iterable[str]) -> tuple[DictConfig, set[str]]:
    """The saved config with `overrides`, and the groups that they give a new player."""
    loader = Loader()
    saved, changed = saved_config(run_dir), set()
    cfg = loader.load("base") if "env" in saved else OmegaConf.create()  # for keys that it lacks
    cfg.merge_with(saved)
    known = [key for key in settings(cfg) if key.partition(".")[0] in _FOR_EVALUATION]
    for override in parse(overrides, loader.hydra):
        key = override.key_or_group
        if not any(is_within(key, each) for each in known):
            raise unknown("key for an evaluation:", key, known)
        if (match := re.fullmatch(r"groups\.(\w+)\.\w+", key)) and match[1] not in changed:
            changed.add(match[1])
            cfg.groups[match[1]] = {}
        apply(override, cfg)
    check_values(cfg, set(known))
    return cfg, changed

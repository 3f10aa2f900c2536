"""A setting as a recipe's file, which needs none of the user's own config files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config import overrides as typed
from torchrl_ext.config.keys import essentials, is_within, settings
from torchrl_ext.config.loader import Loader, recipe_names
from torchrl_ext.recipes import Target

_LANGUAGE_BASE = "shared/llm"


def as_recipe(target: Target, lines: Sequence[str]) -> DictConfig:
    """It extends the nearest shipped recipe, so that it takes presets and other groups' files."""
    cfg, choices = target.configure(*lines), choices_of(target, lines)
    wanted = essentials(cfg) | {"imports": list(cfg.imports)}
    del wanted["recipe"], wanted["seed"]
    named = [each.key_or_group for each in typed.parse(lines, Loader().hydra)]
    shipped = recipe_names()
    parents = [name for name in (target.name, choices.get("script")) if name in shipped]
    for parent in (*parents, "base" if "env" in cfg else _LANGUAGE_BASE):
        groups, inherited = _inherit(str(parent), choices)
        own = settings(OmegaConf.to_container(inherited, resolve=True))  # type: ignore[arg-type]
        written = OmegaConf.create()
        for key, value in wanted.items():
            if value != own.get(key, ...) or any(is_within(each, key) for each in named):
                OmegaConf.update(written, key, value)
        merged: Any = OmegaConf.to_container(OmegaConf.merge(inherited, written), resolve=True)
        # A file cannot take a key out of a mapping that it inherits, such as a schedule's `over`.
        if all(settings(merged).get(key) == value for key, value in wanted.items()):
            break
    defaults = [parent, "_self_", *({f"override {group}": name} for group, name in groups.items())]
    return OmegaConf.create({"defaults": defaults, **written})


def choices_of(target: Target, lines: Sequence[str]) -> dict[str, Any]:
    """The file that `lines`, or else the recipe, chooses from each group."""
    loader = Loader(target.config_dir)
    loader.load(target.name, list(filter(loader.is_for_hydra, typed.parse(lines, loader.hydra))))
    return loader.chosen


def _inherit(parent: str, choices: Mapping[str, Any]) -> tuple[dict[str, str], DictConfig]:
    """The shipped ones among `choices` that the `parent` does not make, and the config of both."""
    if parent == _LANGUAGE_BASE:  # It is no recipe, so every key is written.
        return {}, OmegaConf.create()
    loader = Loader()
    plain = loader.load(parent)
    groups = {
        group: name
        for group, name in choices.items()
        if loader.chosen.get(group, name) != name
        and group in set(loader.groups()) - {"logger"}
        and name in loader.options(group)
    }
    lines = [f"{group}={name}" for group, name in groups.items()]
    return groups, loader.load(parent, typed.parse(lines, loader.hydra)) if lines else plain

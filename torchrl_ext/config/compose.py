"""A recipe's config with its overrides, and every mistake in them refused by name."""

from __future__ import annotations

import copy
import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config import overrides as typed
from torchrl_ext.config.groups import for_group
from torchrl_ext.config.keys import flatten, is_within, settings
from torchrl_ext.config.loader import ConfigDirs, Loader, explained, recipe_names
from torchrl_ext.config.resume import resumed
from torchrl_ext.config.rules import UNREAD, check_values
from torchrl_ext.errors import UsageError, unknown

_SHIPPED_SCRIPTS = "torchrl_ext.sota."
# No script reads these sections, so a user's own cannot add keys to those that its recipe has.
_CLOSED_SECTIONS = ("env", "eval", "checkpoint", "collector", "logger", "self_play", "task", "hub")


def compose(
    recipe: str, *overrides: str, config_dir: ConfigDirs = None, script: str | None = None
) -> DictConfig:
    """The checked config of a run. `script` names a user's own, which may have keys of its own."""
    recipe, loader = recipe.removesuffix(".yaml"), Loader(config_dir)
    parsed = typed.parse(overrides, loader.hydra)
    for override in parsed:
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line} has several values. Sweep over them with -m.")
        if override.key_or_group in ("hydra.run.dir", "hydra.sweep.dir"):
            raise UsageError(f"Choose the folder with out=, not with {override.key_or_group}=.")
    for_hydra = list(filter(loader.is_for_hydra, parsed))
    no_agent = []
    resumes = any(override.key_or_group == "resume" and override.value() for override in parsed)
    if resumes and "agent" in loader.load(recipe) and "agent" in loader.chosen:
        # The run has an agent and an env of its own, which the default agent must not reach.
        no_agent = typed.parse(["agent=null"], loader.hydra)
    plain = loader.load(recipe, [*no_agent, *for_hydra])
    cfg = copy.deepcopy(plain)
    for override in parsed:
        if override not in for_hydra:
            if not (override.is_add() or override.is_force_add()):
                keys = settings({override.key_or_group: override.value()})
                _refuse_unknown(keys, settings(plain), loader)
            typed.apply(override, cfg)

    extended = str(cfg.get("script"))
    original = _original_recipe(extended, loader.chosen.get("script"))
    if script and (_is_shipped(extended) or not cfg.get("script")):
        cfg.script = script
    if not cfg.get("script"):
        raise UsageError(
            f"{recipe}.yaml names no script. Start it with `defaults: [ppo, _self_]` to extend a "
            "recipe, or set `script` to the module of your own @recipe."
        )
    cfg.recipe = recipe
    with explained():
        OmegaConf.resolve(cfg)
    if cfg.get("resume"):
        defaults = flatten(loader.load(recipe, no_agent))
        implied = [key for key, value in flatten(plain).items() if defaults.get(key) != value]
        cfg = resumed(cfg, [override.key_or_group for override in parsed], implied)
    _check(cfg, original, loader)
    if _is_shipped(cfg.script) and not cfg.resume:
        _refuse_unread(cfg, original)
    for name in cfg.get("groups", ()):
        try:
            _check(for_group(cfg, name), original, loader)
        except UsageError as error:
            raise UsageError(f"In groups.{name}: {error}") from None
    OmegaConf.set_struct(cfg, True)
    return cfg


def _is_shipped(script: str) -> bool:
    return script.startswith(_SHIPPED_SCRIPTS)


def _original_recipe(script: str, chosen_script: str | None) -> str:
    """The shipped recipe whose keys a config has: its script's, or else the one it extends."""
    name = script.removeprefix(_SHIPPED_SCRIPTS) if _is_shipped(script) else chosen_script
    return str(name) if name in recipe_names() else "base"


@functools.cache
def _shipped_keys(recipe: str) -> tuple[str, ...]:
    return tuple(settings(Loader().load(recipe)))


def _check(cfg: DictConfig, original: str, loader: Loader) -> None:
    """A key that the script's `original` recipe lacks is one that the script never reads."""
    known, given = _shipped_keys(original), settings(cfg).keys() - {"recipe"}
    is_closed = _is_shipped(cfg.script)
    closed = {key.partition(".")[0] for key in known}.intersection(_CLOSED_SECTIONS)
    checked = (key for key in given if is_closed or key.partition(".")[0] in closed)
    _refuse_unknown(checked, known, loader)
    if missing := [key for key in known if not any(is_within(own, key) for own in given)]:
        raise UsageError(f"The config lacks {missing[0]}. Start its defaults list with {original}.")
    if unset := [key for key, value in flatten(cfg).items() if value == "???"]:
        raise UsageError(f"{unset[0]} has no value. Give it one, as in {unset[0]}=...")
    _refuse_dotted(OmegaConf.to_container(cfg), known)
    check_values(cfg, set(known))


def _refuse_unread(cfg: DictConfig, original: str) -> None:
    if unread := UNREAD.get(original):
        defaults = settings(Loader().load(original))
        for key, value in settings(cfg).items():
            if any(is_within(key, each) for each in unread) and value != defaults[key]:
                raise UsageError(f"{original} makes no use of {key}. Leave it out.")


def _refuse_dotted(section: Any, known: Collection[str], prefix: str = "") -> None:
    """In a file, `optim.lr: 0.1` makes a key with a dot in its name, which nothing reads."""
    for name, value in section.items():
        key = f"{prefix}{name}"
        if "." in str(name) and any(is_within(key, k) or is_within(k, key) for k in known):
            outer, _, inner = name.partition(".")
            raise UsageError(f"A file cannot set {name} on one line. Indent {inner} under {outer}.")
        if isinstance(value, Mapping) and key not in known:
            _refuse_dotted(value, known, f"{key}.")


def _refuse_unknown(keys: Iterable[str], known: Collection[str], loader: Loader) -> None:
    for key in sorted(keys):
        if any(is_within(key, other) for other in known):
            continue
        if inside := sorted(other for other in known if is_within(other, key)):
            raise UsageError(f"{key} is a section. Set one of its keys: {', '.join(inside)}.")
        same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
        raise unknown("key", key, [*known, *loader.groups()], likely=same_name)

"""Hydra's composition, with mistakes refused by name."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from torchrl_ext.config import overrides as typed
from torchrl_ext.config.keys import flatten, is_within
from torchrl_ext.config.resume import resumed
from torchrl_ext.config.rules import RULES, check_values
from torchrl_ext.errors import UsageError, unknown

CONFIGS = "pkg://torchrl_ext.configs"
BUILT_IN_SCRIPTS = "torchrl_ext.sota."


def recipe_names(config_dir: Path | str | None = None) -> list[str]:
    folders: list[Any] = [resources.files("torchrl_ext.configs")]
    folders += [Path(config_dir)] if config_dir else []
    files = (file.name for folder in folders for file in folder.iterdir())
    return sorted(
        {name.removesuffix(".yaml") for name in files if name.endswith(".yaml")} - {"base"}
    )


def compose(
    recipe: str, *overrides: str, config_dir: Path | str | None = None, script: str | None = None
) -> DictConfig:
    """The checked config of a run. `script` names a user's own, which may have keys of its own."""
    if config_dir and not Path(config_dir).is_dir():
        raise UsageError(f"The config folder {config_dir} does not exist.")
    recipe = recipe.removesuffix(".yaml")
    if recipe not in (*recipe_names(config_dir), "base"):
        raise unknown("recipe", recipe, recipe_names(config_dir))
    loader, parsed = _Loader(config_dir), typed.parse(overrides)
    for override in parsed:
        if override.is_sweep_override():
            raise UsageError(f"{override.input_line} has several values. Sweep over them with -m.")
    choices = [override for override in parsed if loader.is_group(override)]
    plain = loader.load(recipe, choices)
    for override in parsed:
        if override not in choices and not (override.is_add() or override.is_force_add()):
            _refuse_unknown([override.key_or_group], plain, loader)
    cfg = loader.load(recipe, parsed)

    with open_dict(cfg):
        cfg.recipe = recipe
        if script and str(cfg.get("script") or BUILT_IN_SCRIPTS).startswith(BUILT_IN_SCRIPTS):
            cfg.script = script
    with _explained():
        OmegaConf.resolve(cfg)
    if cfg.get("resume"):
        named = [o.key_or_group for o in parsed if o not in choices or o.key_or_group == "logger"]
        defaults = _flat(loader.load(recipe, []))
        implied = [key for key, value in _flat(plain).items() if defaults.get(key) != value]
        cfg = resumed(cfg, named, implied)

    # A key that the script's own recipe lacks is one that it never reads.
    is_built_in = str(cfg.get("script")).startswith(BUILT_IN_SCRIPTS)
    original = str(cfg.get("script")).removeprefix(BUILT_IN_SCRIPTS) if is_built_in else "base"
    reference = _Loader(None).load(original, [])
    if is_built_in:
        _refuse_unknown(list(_keys(cfg) - {"recipe"}), reference, loader)
    if missing := _keys(reference) - _keys(cfg):
        raise UsageError(
            f"The config lacks {min(missing)}. Start its defaults list with {original}."
        )
    check_values(cfg, _keys(reference))
    return cfg


def _keys(cfg: DictConfig) -> set[str]:
    """Dotted keys, not counting those inside a value such as a schedule or `env.kwargs`."""
    return {next((known for known in RULES if is_within(key, known)), key) for key in _flat(cfg)}


def _flat(cfg: DictConfig) -> dict[str, Any]:
    return flatten(OmegaConf.to_container(cfg))  # type: ignore[arg-type]


def _refuse_unknown(keys: Sequence[str], reference: DictConfig, loader: _Loader) -> None:
    known = _keys(reference)
    for key in sorted(keys):
        if is_within(key, "hydra") or any(is_within(key, other) for other in known):
            continue
        if is_within(key, "preset"):
            raise UsageError("A preset's first line must be: # @package _global_")
        if inside := sorted(other for other in known if is_within(other, key)):
            raise UsageError(f"{key} is a section. Set one of its keys: {', '.join(inside)}.")
        same_name = sorted(other for other in known if other.endswith(f".{key.rpartition('.')[2]}"))
        if same_name:
            raise UsageError(f"Unknown key '{key}'. Did you mean '{same_name[0]}'?")
        raise unknown("key", key, [*known, *loader.groups()])


class _Loader:
    """Hydra's loader on its own, which leaves any Hydra app around the caller untouched."""

    def __init__(self, config_dir: Path | str | None) -> None:
        setup_globals()
        setbase("1.3")
        search_path = create_config_search_path(CONFIGS)
        if config_dir:
            search_path.append("command-line", f"file://{Path(config_dir).absolute()}")
        self._loader = ConfigLoaderImpl(search_path)

    def groups(self) -> list[str]:
        return [name for name in self._loader.list_groups("") if name[0] != "_"]

    def is_group(self, override: Override) -> bool:
        is_group = self._loader.repository.group_exists(override.key_or_group)
        return is_group and not isinstance(override.value(), dict)

    def load(self, recipe: str, overrides: Sequence[Override]) -> DictConfig:
        for override in filter(self.is_group, overrides):
            group, choice = override.key_or_group, override.value()
            options = self._loader.get_group_options(group, ObjectType.CONFIG)
            if not override.is_delete() and choice not in (None, *options):
                error = unknown(group, choice, options)
                hint = f" To name one by its id, use {group}.id={choice}"
                raise UsageError(f"{error}{hint}") if group in ("env", "model") else error
        with _explained():
            lines = [str(override.input_line) for override in overrides]
            cfg = self._loader.load_configuration(recipe, lines, RunMode.RUN)
        with open_dict(cfg):
            del cfg["hydra"]
        return cfg


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        if match := re.fullmatch(r"preset/(\w+)/(\w+)", error.missing_cfg_file or ""):
            raise UsageError(f"preset={match[1]} has no settings for {match[2]}.") from None
        raise UsageError(str(error).split("\n\n")[0]) from None
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
        raise UsageError(str(error).split("\n\n")[0].strip() + cause) from None

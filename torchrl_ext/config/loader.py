"""Hydra's loader over the user's configs and the shipped ones, with its errors explained."""

from __future__ import annotations

import contextlib
import functools
import io
import re
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.sources_registry import SourcesRegistry
from hydra._internal.utils import create_config_search_path
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.types import Override
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from hydra.version import setbase
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchrl_ext.config.overrides import FOLDER_KEYS
from torchrl_ext.errors import UsageError, unknown

_SHIPPED = Path(str(resources.files("torchrl_ext.configs")))
_HIDDEN_GROUPS = ("hydra", "script", "shared", "space", *FOLDER_KEYS)

_Composed = tuple[dict[str, Any], dict[str, str | None]]
ConfigDirs = Path | str | tuple[Path | str, ...] | None


def folders_of(config_dir: ConfigDirs) -> list[Path]:
    """A file in one of them hides those of its name in the later ones."""
    given = config_dir if isinstance(config_dir, tuple) else (config_dir,)
    return [Path(folder).expanduser().absolute() for folder in given if folder]


def read_yaml(path: Path) -> tuple[str, DictConfig]:
    """The file's text and what it holds."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        content = OmegaConf.load(io.StringIO(text))
    except UnicodeDecodeError:
        raise UsageError(f"Cannot read {path}: save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        hint = " Use spaces in place of tabs." if "\t" in text.split("\n")[line] else ""
        raise UsageError(f"Cannot read {path}, line {line + 1}: {error.problem}.{hint}") from None
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UsageError(f"Cannot read {path}: {str(error).splitlines()[0]}") from None
    if not isinstance(content, DictConfig):
        raise UsageError(f"{path} must hold lines of `key: value`, not a list.")
    return text, content


class _UserConfigs(FileConfigSource):
    """Hydra's own source misses a header behind a byte-order mark, and names no file in errors."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        text, content = read_yaml(Path(self.path, self._normalize_file_name(config_path)))
        header = self._get_header_dict(text)
        if re.fullmatch(r"preset/[^/]+", config_path):
            header["package"] = "_global_"
        return ConfigResult(self.provider, self.full_path(), content, header)


def recipe_names(config_dir: ConfigDirs = None) -> list[str]:
    folders = [*folders_of(config_dir), _SHIPPED]
    return sorted({file.stem for folder in folders for file in folder.glob("*.yaml")} - {"base"})


class Loader:
    """Leaves any Hydra app around the caller untouched. A user's file hides a shipped one."""

    def __init__(self, config_dir: ConfigDirs = None) -> None:
        setup_globals()
        setbase("1.3")
        self._dirs = config_dir
        search_path = create_config_search_path("pkg://torchrl_ext.configs")
        for folder in reversed(folders_of(config_dir)):
            if not folder.is_dir():
                raise UsageError(f"The config folder {folder} does not exist.")
            SourcesRegistry.instance().register(_UserConfigs)
            search_path.prepend("user", f"user://{folder}")
        self.hydra = ConfigLoaderImpl(search_path)
        self.chosen: dict[str, str | None] = {}  # each group's file, in the latest config

    def options(self, group: str) -> list[str]:
        return self.hydra.repository.get_group_options(group, ObjectType.CONFIG)

    def groups(self) -> list[str]:
        """Those that users choose from."""
        names = set(self.hydra.list_groups("")).difference(_HIDDEN_GROUPS)
        return sorted(name for name in names if self.options(name))

    def is_for_hydra(self, override: Override) -> bool:
        return override.is_hydra_override() or self._is_choice(override)

    def _is_choice(self, override: Override) -> bool:
        """Whether it picks a file of a group, as `model=gru` does."""
        group = override.key_or_group
        is_mapping = not override.is_sweep_override() and isinstance(override.value(), dict)
        return not is_mapping and group not in FOLDER_KEYS and bool(self.options(group))

    def load(self, recipe: str, overrides: Sequence[Override] = ()) -> DictConfig:
        """Give it only the overrides that are for Hydra: its own settings, and choices."""
        if recipe not in (*recipe_names(self._dirs), "base"):
            raise self._no_recipe(recipe)
        for override in filter(self._is_choice, overrides):
            group, choice = override.key_or_group, override.value()
            for name in choice if isinstance(choice, list) else [choice]:
                if name is not None and str(name) not in self.options(group):
                    error = unknown(group, name, self.options(group))
                    hint = f" To name one by its id, use {group}.id={name}"
                    raise UsageError(f"{error}{hint}") if group in ("env", "model") else error
        with explained():
            lines = [self._spelt_for_hydra(override) for override in overrides]
            if self._dirs or any(override.is_hydra_override() for override in overrides):
                cfg, self.chosen = self._composed(recipe, *lines)
            else:
                saved = tuple(file.stat().st_mtime_ns for file in _SHIPPED.rglob("*.yaml"))
                cfg, self.chosen = _shipped(saved, recipe, *lines)
        return OmegaConf.create(cfg)

    def _composed(self, recipe: str, *lines: str) -> _Composed:
        cfg = self.hydra.load_configuration(recipe, list(lines), RunMode.RUN)
        content: Any = OmegaConf.to_container(cfg)
        return content, content.pop("hydra")["runtime"]["choices"]

    def _spelt_for_hydra(self, override: Override) -> str:
        """Hydra takes `preset=null` in a file, but not on the command line."""
        is_null = self._is_choice(override) and override.value() is None
        return f"{override.key_or_group}=[]" if is_null else str(override.input_line)

    def _no_recipe(self, recipe: str) -> UsageError:
        for folder in folders_of(self._dirs):
            if (folder / f"{recipe}.yml").is_file():
                return UsageError(f"Rename {folder / recipe}.yml so that it ends in .yaml.")
        if (file := Path(f"{recipe}.yaml")).is_file():
            return UsageError(
                f"To train {file}, name it as: {file.stem} --config-dir {file.parent}"
            )
        return unknown("recipe", recipe, recipe_names(self._dirs))


@functools.lru_cache(256)
def _shipped(times_saved: tuple[int, ...], recipe: str, *lines: str) -> _Composed:
    """A sweep asks for the same one again with each job, and a notebook after an edit."""
    return Loader()._composed(recipe, *lines)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Errors of Hydra and OmegaConf, as mistakes in the config."""
    try:
        yield
    except MissingConfigException as error:
        if match := re.fullmatch(r"preset/(\w+)/(\w+)", error.missing_cfg_file or ""):
            raise UsageError(f"preset={match[1]} has no settings for {match[2]}.") from None
        raise UsageError(str(error).split("\n\n")[0]) from None
    except RecursionError:
        raise UsageError(
            "A config includes itself through its defaults list. If yours has the name of a "
            "shipped one, rename it."
        ) from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ else ""
        raise UsageError(str(error).split("\n\n")[0].strip() + cause) from None

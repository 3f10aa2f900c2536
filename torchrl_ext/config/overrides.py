"""Overrides as users type them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from torchrl_ext.config.keys import is_schedule
from torchrl_ext.errors import UsageError

FOLDER_KEYS = ("out", "resume")
_PATH_KEY = re.compile(r"\+*(out|resume|start_from|groups\.\w+\.frozen)")


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def spelt(value: Any) -> str:
    """`value` as it would be typed."""
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{key}:{spelt(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelt, value))}]"
    if isinstance(value, str):
        is_word = re.fullmatch(r"(?i)(?!(true|false|null|inf|nan)$)[a-z][\w.-]*", value, re.ASCII)
        return value if is_word else quoted(value)
    return "null" if value is None else str(value).lower()


def lines_of(overrides: Iterable[Override]) -> list[str]:
    return [str(override.input_line) for override in overrides]


def parse(overrides: Iterable[str], loader: ConfigLoader) -> list[Override]:
    parser, parsed = OverridesParser.create(loader), []
    for line in overrides:
        if not isinstance(line, str):
            raise UsageError(f'Give each override as text like "seed=1", not {line!r}.')
        key, _, value = line.partition("=")
        if key == "dataset" and not value.startswith("{"):
            key, line = "dataset.id", f"dataset.id={value}"
        # Hydra would read 2024 as a number and a,b as a sweep, and refuse spaces and accents.
        is_path = bool(_PATH_KEY.fullmatch(key)) and value not in ("", "null")
        is_path |= key == "dataset.id" and value not in ("", "null") and "," not in value
        needs_quotes = is_path and value[0] not in "'\""
        try:
            parsed += parser.parse_overrides([f"{key}={quoted(value)}" if needs_quotes else line])
        except HydraException as error:
            raise UsageError(
                f"Cannot read the override '{line}' ({str(error).splitlines()[0]}). Write "
                "key=value, with quotes around a value that has unusual characters."
            ) from None
    return parsed


def apply(override: Override, cfg: DictConfig) -> None:
    """Unlike Hydra, this needs no `+` inside a value, and a schedule replaces the one before."""
    key, value = override.key_or_group, override.value()
    parent, _, name = key.rpartition(".")
    try:
        if override.is_delete():
            holder = OmegaConf.select(cfg, parent)
            if not isinstance(holder, DictConfig) or name not in holder:
                raise UsageError(f"Cannot delete {key}, which the config does not have.")
            del holder[name]
        else:
            OmegaConf.update(cfg, key, value, merge=not is_schedule(value), force_add=True)
    except (OmegaConfBaseException, TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise UsageError(f"Cannot apply the override '{override.input_line}': {cause}") from None

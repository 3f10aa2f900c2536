"""Overrides as users type them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from torchrl_ext.errors import UsageError

FOLDER_KEYS = ("out", "resume")


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def normalized(override: str) -> str:
    """Spare users Hydra's quotes around a path, and its `+` before an argument of their own."""
    key, equals, value = override.partition("=")
    if key in FOLDER_KEYS and value not in ("", "null") and value[0] not in "'\"":
        return f"{key}={quoted(value)}"
    if equals and re.fullmatch(r"\w[\w.]*", key) and (".kwargs." in key or value.startswith("{")):
        return f"++{override}"
    return override


def parse(overrides: Iterable[str]) -> list[Override]:
    parsed = []
    for override in overrides:
        if not isinstance(override, str):
            raise UsageError(f'Give each override as text like "seed=1", not {override!r}.')
        try:
            parsed.append(OverridesParser.create().parse_override(normalized(override)))
        except HydraException as error:
            raise UsageError(
                f"Cannot read the override '{override}' ({str(error).splitlines()[0]}). Write "
                "key=value, with quotes around a value that has unusual characters."
            ) from None
    return parsed

"""Telling whether the user's own code has changed since a skill was trained with it."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import inspect
import re
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor

from torchrl_ext import registry
from torchrl_ext.errors import UsageError
from torchrl_ext.skills.parts import TARGET, class_of


def own_code(config: Any) -> Iterator[Any]:
    """The user's classes and functions that `config` names."""
    if isinstance(config, Mapping):
        if TARGET in config and not class_of(config).__module__.startswith("torchrl_ext."):
            yield class_of(config)
        skipped = (TARGET, "settings")
        yield from own_code([item for key, item in config.items() if key not in skipped])
    elif isinstance(config, list):
        for item in config:
            yield from own_code(item)
    elif isinstance(config, str) and re.fullmatch(r"[\w.]+:[\w.]+", config):
        with contextlib.suppress(UsageError):  # It may be other text.
            yield registry.locate(config)


def fingerprint(code: Any) -> Any:
    """What a class or function does, with the functions and constants of its module that it uses.

    It is read from the code as it runs: a file may have been edited since, or not exist.
    """
    seen: set[int] = set()

    def of(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic | Tensor):
            return value.tolist()
        if isinstance(value, staticmethod | classmethod | property) or inspect.isfunction(value):
            wrapper: Any = getattr(value, "fget", value)
            value = inspect.unwrap(wrapper)
        if isinstance(value, types.CodeType):
            return [value.co_code.hex(), value.co_names, [of(each) for each in value.co_consts]]
        if isinstance(value, tuple | list):
            return [of(each) for each in value]
        if isinstance(value, frozenset | set):
            return sorted(map(repr, value))
        if isinstance(value, types.SimpleNamespace) or dataclasses.is_dataclass(type(value)):
            return of([type(value), getattr(value, "__dict__", None) or repr(value)])
        if isinstance(value, dict):
            return [[str(key), of(item)] for key, item in value.items()]
        if not (inspect.isfunction(value) or inspect.isclass(value)):
            return value if isinstance(value, int | float | str) else None
        if value.__module__ != code.__module__ or id(value) in seen:
            return None
        seen.add(id(value))
        if inspect.isclass(value):
            own = {k: v for k, v in vars(value).items() if callable(v) or not k.startswith("__")}
            return of([own, value.__bases__])
        used = [value.__globals__.get(name) for name in _names_in(value.__code__)]
        return of([value.__code__, value.__defaults__, value.__kwdefaults__, used])

    return of(code)


def _names_in(code: types.CodeType) -> list[str]:
    loaded = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL"]
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return loaded + [name for each in inner for name in _names_in(each)]

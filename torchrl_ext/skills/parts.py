"""Parts of an agent as plain data and back, so that Python and YAML declare the same thing."""

from __future__ import annotations

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
from torch import Tensor

from torchrl_ext import registry
from torchrl_ext.errors import UsageError
from torchrl_ext.graph.tracing import UntraceableError

TARGET = "_target_"
_PACKAGE = "torchrl_ext.skills"
_STEPPING = contextvars.ContextVar("stepping", default=False)


class Part:
    """Remembers the arguments that it was made with."""

    arguments: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        parameters = list(registry.signature_of(cls.__init__).parameters.values())[1:]
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        if len(args) > len(names):
            raise UsageError(f"Give {cls.__name__} its arguments by name, so that they are saved.")
        vars(part)["arguments"] = dict(zip(names, args, strict=False)) | kwargs
        return part

    def __setattr__(self, name: str, value: Any) -> None:
        if _STEPPING.get() and isinstance(value, Tensor | np.ndarray | np.number | int | float):
            raise UsageError(
                f"{type(self).__name__} sets self.{name} during a step, where all copies and "
                "episodes would share it. Keep it in the memory of a perceptor or a skill."
            )
        super().__setattr__(name, value)


@contextlib.contextmanager
def refusing_own_state() -> Iterator[None]:
    token = _STEPPING.set(True)
    try:
        yield
    finally:
        _STEPPING.reset(token)


def described(value: Any) -> Any:
    """`value` as a config would hold it: parts by `_target_`, and functions by their path."""
    if isinstance(value, Part):
        path = _path_of(type(value))
        is_shipped = path.startswith(f"{_PACKAGE}.")
        return {TARGET: type(value).__name__ if is_shipped else path, **described(value.arguments)}
    if isinstance(value, Mapping):
        return {key: described(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [described(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    return _path_of(value)


def _path_of(code: Any) -> str:
    if "<" in getattr(code, "__qualname__", "<") or inspect.ismethod(code):
        raise UsageError(
            f"A saved agent could not find {code!r} again. Give parts plain data, and classes or "
            "functions that are defined by name at the top of a module."
        )
    return f"{code.__module__}:{code.__qualname__}"


def built(config: Any) -> Any:
    """Like Hydra's `instantiate`, but only for parts: a config cannot call just anything."""
    if isinstance(config, list):
        return [built(item) for item in config]
    if not isinstance(config, Mapping):
        return config
    arguments = {key: built(item) for key, item in config.items() if key != TARGET}
    if TARGET not in config:
        return arguments
    kind = class_of(config)
    registry.check_arguments(kind.__init__, kind.__name__, None, **arguments)
    return kind(**arguments)


def class_of(config: Mapping[str, Any]) -> type[Part]:
    module, _, name = str(config[TARGET]).replace(":", ".").rpartition(".")
    kind = registry.locate(f"{module or _PACKAGE}:{name}")
    if not (isinstance(kind, type) and issubclass(kind, Part)):
        raise UsageError(f"{config[TARGET]} must subclass a part of {_PACKAGE}, such as Teacher.")
    return kind


def function_at(value: Any, takes: str = "sensors") -> Callable[..., Any]:
    """Only one that was written for the purpose, so a checkpoint cannot call just anything."""
    found = registry.locate(value) if isinstance(value, str) and ":" in value else value
    if not callable(found):
        raise UsageError(f"{value!r} must be a function, or name one as module:function.")
    if not inspect.isfunction(found) or registry.parameters_of(found)[:1] != [takes]:
        raise UsageError(f"{value!r} must be a function whose first parameter is named {takes}.")
    return found


def require(value: Any, kind: Any, name: str, expected: str) -> None:
    if not isinstance(value, kind):
        raise UsageError(f"{name} must be {expected}, not {value!r}.")


@contextlib.contextmanager
def blaming(part: str) -> Iterator[None]:
    """Name the innermost part in an error, be it a mistake or a reason not to record a graph."""
    try:
        yield
    except (UsageError, UntraceableError) as error:
        if not hasattr(error, "part"):
            vars(error)["part"] = part
            is_mistake = isinstance(error, UsageError)
            error.args = (f"In {part}: {error}" if is_mistake else f"{error} in {part}",)
        raise

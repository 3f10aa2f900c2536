"""Names for envs, models and tasks: by decorator, by import path or by entry point."""

from __future__ import annotations

import contextlib
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from torchrl_ext.errors import UsageError, missing_extra, unknown


class Registry:
    def __init__(self, kind: str, built_in: Mapping[str, str]) -> None:
        self.kind = kind
        self._built_in = built_in
        self._registered: dict[str, Callable[..., Any]] = {}

    def register[Factory: Callable[..., Any]](self, name: str) -> Callable[[Factory], Factory]:
        """Name a factory. A second use of a name replaces the first, as a notebook cell needs."""
        if not isinstance(name, str):
            raise UsageError(f'Give the {self.kind} a name: @register_{self.kind}("name").')

        def decorate(factory: Factory) -> Factory:
            self._registered[name] = factory
            return factory

        return decorate

    def names(self) -> list[str]:
        return sorted({*self._registered, *self._paths()})

    def named_in(self, text: str) -> dict[str, Callable[..., Any]]:
        """The factories that this process has registered, of those that `text` names."""
        return {name: factory for name, factory in self._registered.items() if name in text}

    def find(self, name: str) -> Callable[..., Any] | None:
        """The factory that has this name, if any."""
        if name in self._registered:
            return self._registered[name]
        # A built-in env or task is an example, whose name a user's package may take.
        if self.kind == "model" and name in self._built_in:
            return locate(self._built_in[name])
        path = self._paths().get(name)
        return locate(path) if path else None

    def _paths(self) -> dict[str, str]:
        installed = entry_points(group=f"torchrl_ext.{self.kind}s")
        return {**self._built_in, **{entry.name: entry.value for entry in installed}}


envs = Registry("env", {"reactor": "torchrl_ext.envs.reactor:Reactor"})
models = Registry(
    "model",
    {
        "mlp": "torchrl_ext.models.bodies:MLP",
        "cnn": "torchrl_ext.models.bodies:CNN",
        "impala": "torchrl_ext.models.bodies:ImpalaResNet",
        "deepsets": "torchrl_ext.models.team_models:DeepSets",
        "attention": "torchrl_ext.models.team_models:Attention",
        "gnn": "torchrl_ext.models.team_models:GraphNetwork",
    },
)
tasks = Registry(
    "task",
    {
        "arithmetic": "torchrl_ext.llm.tasks.generated:arithmetic",
        "format": "torchrl_ext.llm.tasks.generated:follow_format",
        "hints": "torchrl_ext.llm.tasks.generated:hints",
        "qa": "torchrl_ext.llm.tasks.questions:qa",
    },
)
SUITES = (
    "gym",
    "vmas",
    "pettingzoo",
    "atari",
    "dm_control",
    "envpool",
    "rlgym",
    "bandit",
    "remote",
)
register_env = envs.register
register_model = models.register
register_task = tasks.register


def import_module(name: str) -> ModuleType:
    """Import a user's module, from the working directory too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"'{name}' is not a module name. Write it as in an import: my_lab.envs")
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if f"{name}.".startswith(f"{error.name}."):
            raise UsageError(f"No module '{name}' is installed or in {Path.cwd()}.") from None
        raise  # The module exists and one of its own imports failed.


def import_suite(name: str) -> ModuleType:
    """The adapter with `ids()` and `factory_for(env_id, max_steps)`."""
    if name not in SUITES:
        raise unknown("env.suite", name, SUITES)
    return importlib.import_module(f"torchrl_ext.envs.{name}")


@contextlib.contextmanager
def extra(name: str) -> Iterator[None]:
    """Around the imports that the suite and extra called `name` need."""
    try:
        yield
    except ModuleNotFoundError as error:
        spelt = name.replace("_", "-")  # An older pip skips an extra that has an underscore.
        raise missing_extra(f"env={name} lacks {error.name}. It", spelt) from None


def import_modules(names: Iterable[str] | str) -> None:
    for name in [names] if isinstance(names, str) else names:
        import_module(name)


def locate(path: str) -> Any:
    """The object at `module:attribute`."""
    module_name, _, attributes = path.partition(":")
    found: Any = import_module(module_name)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            public = (name for name in dir(found) if not name.startswith("_"))
            raise unknown(f"name in {module_name}:", attribute, public)
        found = getattr(found, attribute)
    return found


def signature_of(factory: Callable[..., Any]) -> inspect.Signature:
    try:
        if sys.version_info >= (3, 14):  # An annotation may name what only a type checker imports.
            from annotationlib import Format

            return inspect.signature(factory, annotation_format=Format.FORWARDREF)
        return inspect.signature(factory)
    except ValueError:  # A class from a compiled extension may have none.
        return inspect.signature(lambda *args, **kwargs: None)


def parameters_of(factory: Callable[..., Any]) -> list[str]:
    """The keyword arguments that `factory` names. `**kwargs` names none."""
    parameters = signature_of(factory).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def check_arguments(factory: Callable[..., Any], key: str, *args: Any, **kwargs: Any) -> None:
    """Refuse arguments from the config that `factory` cannot take, naming their `key`."""
    try:
        signature_of(factory).bind_partial(*args, **kwargs)
        signature_of(factory).bind(*args, **kwargs)
    except TypeError as error:
        known = parameters_of(factory)
        for name in kwargs:
            if name not in known and repr(name) in str(error):
                raise unknown(f"argument in {key}:", name, known) from None
        title = getattr(factory, "__name__", factory)
        raise UsageError(f"{key} does not fit {title}: {error}.") from None

"""Find PettingZoo envs by module or by id, and step them without their checking wrappers."""

from __future__ import annotations

import contextlib
import importlib.util
import inspect
import math
import pkgutil
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pettingzoo
from pettingzoo.env_registry.exceptions import PettingZooRegistryError
from pettingzoo.utils import wrappers
from pettingzoo.utils.conversions import aec_to_parallel_wrapper

from torchrl_ext import registry
from torchrl_ext.envs import mpe
from torchrl_ext.envs.game_simulator import GameSimulator
from torchrl_ext.envs.games import Game, Moment, ParallelGame, TurnGame
from torchrl_ext.envs.teams import Chosen
from torchrl_ext.errors import UsageError, missing_extra, unknown

# Actions are inside their spaces and calls are in order, so these change nothing.
_CHECKS = (
    wrappers.OrderEnforcingWrapper,
    wrappers.AssertOutOfBoundsWrapper,
    wrappers.ClipOutOfBoundsWrapper,
)


def ids() -> list[str]:
    if importlib.util.find_spec("mpe2"):
        registry.import_module("mpe2")  # It registers its tasks.
    return sorted({*pettingzoo.aec_registry, *pettingzoo.parallel_registry})


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., Any]:
    with _naming_what_to_install(env_id):
        creator = _registered(env_id) or _in_module(env_id)
    constructor = _constructor_behind(creator)
    has_limit = max_steps and "max_cycles" in registry.parameters_of(constructor)
    limit = {"max_cycles": max_steps} if has_limit else {}

    def make(**kwargs: Any) -> Any:
        try:
            return creator(**limit | kwargs)
        except TypeError:
            registry.check_arguments(constructor, "env.kwargs", **kwargs)
            raise

    if kind := registry.signature_of(constructor).parameters.get("continuous_actions"):
        return lambda continuous_actions=kind.default, **kwargs: make(
            continuous_actions=continuous_actions, **kwargs
        )
    return make


def simulator_for(envs: Sequence[Any], chosen: Chosen, wants_state: bool) -> GameSimulator:
    return GameSimulator([_game(env) for env in envs], chosen, wants_state)


class _Hanabi(TurnGame):
    """OpenSpiel refuses a seed of 32 bits, and given none deals from the system's entropy."""

    def reset(self, seed: int | None) -> Moment:
        if seed is not None:
            self._deals = random.Random(seed)
        moment = super().reset(self._deals.getrandbits(31))
        # Shimmy counts dealt cards as moves, and so would cut long games off before their end.
        self.env.unwrapped.hanabi_env.game_length = -math.inf
        return moment


def _game(env: Any) -> Game:
    if hasattr(getattr(env, "unwrapped", None), "hanabi_env"):
        return _Hanabi(_unchecked(env))
    if isinstance(env, pettingzoo.AECEnv):
        return TurnGame(_unchecked(env))
    if type(env) is aec_to_parallel_wrapper:
        env.aec_env = _unchecked(env.aec_env)
        if mpe.is_stock(env.aec_env):
            env = mpe.Simultaneous(env.aec_env)
    return ParallelGame(env)


def _unchecked(env: Any) -> Any:
    while type(env) in _CHECKS:
        env = env.env
    return env


def _registered(env_id: str) -> Callable[..., Any] | None:
    """The parallel form where there is one. `module:id` first imports the module."""
    module, _, name = env_id.rpartition(":")
    if module or name.startswith("mpe/"):
        registry.import_module(module or "mpe2")
    for kind in ("parallel", "aec"):
        try:
            spec = pettingzoo.spec(kind, name)
        except PettingZooRegistryError:
            continue
        entry = spec.entry_point
        creator = registry.locate(entry) if isinstance(entry, str) else entry
        return spec.make if spec.kwargs or spec.max_cycles else creator
    return None


def _in_module(name: str) -> Callable[..., Any]:
    if name.startswith("pettingzoo.mpe."):
        raise UsageError(
            f"MPE has moved. Its tasks are in mpe2: {name.replace('pettingzoo.mpe', 'mpe2')}"
        )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The old environment creation API")
            module = registry.import_module(name)
    except UsageError:
        raise _not_found(name) from None
    for attribute in ("parallel_env", "env", "raw_env"):
        if callable(creator := getattr(module, attribute, None)):
            return creator
    raise UsageError(
        f"The module {name} has no parallel_env or env. Name a factory in it as {name}:make_env."
    )


def _not_found(name: str) -> UsageError:
    parent, _, last = name.rpartition(".")
    if not parent or not all(part.isidentifier() for part in name.split(".")):
        return unknown("env.id", name, [*ids(), *registry.envs.names()])
    package = registry.import_module(parent)
    if not hasattr(package, "__path__"):
        return UsageError(f"{name} is not a module. Write a factory as {parent}:{last}.")
    modules = (module for module in pkgutil.iter_modules(package.__path__) if not module.ispkg)
    return unknown("env.id", name, (f"{parent}.{module.name}" for module in modules))


@contextlib.contextmanager
def _naming_what_to_install(env_id: str) -> Iterator[None]:
    family = env_id.removeprefix("pettingzoo.").replace("/", ".").partition(".")[0]
    if family in ("mpe", "mpe2") and not importlib.util.find_spec("mpe2"):
        raise missing_extra(env_id, "mpe")
    try:
        yield
    except ModuleNotFoundError as error:
        if "hanabi" in env_id:
            raise missing_extra(env_id, "hanabi") from None
        if error.name == "Box2D":
            raise missing_extra(env_id, "box2d") from None
        if family in ("atari", "butterfly", "classic", "sisl"):
            raise UsageError(
                f'{env_id} needs {error.name}. Run: pip install "pettingzoo[{family}]"'
            ) from None
        raise


def _constructor_behind(creator: Any) -> Callable[..., Any]:
    """By convention, `parallel_env` passes `**kwargs` to `env`, and it to `raw_env`."""
    while inspect.isfunction(creator) and not registry.parameters_of(creator):
        used = inspect.getclosurevars(creator)
        names = {**used.globals, **used.nonlocals}
        inner = names.get("env_fn") or names.get("raw_env")
        if inner is None or inner is creator:
            break
        creator = inner
    return creator

"""From the `env` config to a batched env."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
from torchrl.envs import EnvBase

from torchrl_ext import registry
from torchrl_ext.definitions import Definitions
from torchrl_ext.envs.batched import BatchedEnv
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.gym import GymSimulator
from torchrl_ext.envs.players import Player, WithPlayers
from torchrl_ext.envs.rlgym import RLGymSimulator
from torchrl_ext.envs.scenarios import Scenarios
from torchrl_ext.envs.simulator import Simulator
from torchrl_ext.envs.torchrl import TorchRLSimulator
from torchrl_ext.envs.transforms import with_transforms
from torchrl_ext.envs.watchdog import env_call
from torchrl_ext.envs.workers import Workers
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.plain_data import from_config
from torchrl_ext.seeding import RandomStream

_DEFAULTS: dict[str, Any] = {
    "suite": "gym",
    "kwargs": {},
    "num_envs": 1,
    "workers": 0,
    "timeout": 1800,
    "max_steps": None,
    "clip_rewards": False,
    "end_on_life_loss": False,
    "transforms": [],
    "groups": {},
    "state": False,
    "continuous_actions": None,
    "scenario": {},
    "curriculum": {"lessons": [], "success": "reported", "threshold": 0.8, "episodes": 50},
}


def make_env(config: Mapping[str, Any] | str, seed: int = 0, **changes: Any) -> EnvBase:
    """The env for an `env` config, or for an id: `make_env("CartPole-v1", num_envs=4)`."""
    for name in changes.keys() - {"id", *_DEFAULTS}:
        raise unknown("setting of env:", name, _DEFAULTS)
    settings = {"id": config} if isinstance(config, str) else dict(config)
    return EnvMaker(settings | changes)(seed, trains=True)


class EnvMaker:
    """Makes envs from one config. It holds their factory, so it can travel to a worker."""

    def __init__(
        self,
        config: Mapping[str, Any],
        players: Mapping[str, Callable[[Group], Player]] | None = None,
    ) -> None:
        self.config, self._players = _DEFAULTS | from_config(config), players
        self.config["curriculum"] = _DEFAULTS["curriculum"] | self.config["curriculum"]
        self._definitions = Definitions(self.config["transforms"])
        self._factory = self._find_factory()

    def __call__(self, seed: int, num_envs: int | None = None, trains: bool = False) -> EnvBase:
        """Only an env that `trains` a policy gets the lessons. Any other plays the real task."""
        config, copies = self.config, num_envs or self.config["num_envs"]
        curriculum = config["curriculum"] if trains and config["curriculum"]["lessons"] else None
        # Whatever an env draws or seeds while it is built must not reach the run's generators.
        with env_call, RandomStream(seed).active(), contextlib.ExitStack() as on_error:
            simulator = self.simulator(seed, copies, trains)
            on_error.callback(simulator.close)
            if self._players:
                simulator = WithPlayers(simulator, self._players)
            simulator.seed(seed)
            rules = {name: config[name] for name in ("clip_rewards", "end_on_life_loss")}
            env = BatchedEnv(simulator, config["max_steps"], **rules)
            if config["scenario"] or curriculum:
                env.episodes.scenarios = Scenarios(simulator.copies, config["scenario"], curriculum)
                env.episodes.scenarios.seed(seed)
            transformed = with_transforms(env, config["transforms"])
            on_error.pop_all()
        return transformed

    def simulator(self, seed: int, copies: int, trains: bool = False) -> Simulator:
        """The copies alone, in their workers if there are any. They have yet to be seeded."""
        build = functools.partial(self._simulator, trains=trains)
        workers = self.config["workers"]
        return Workers(build, copies, workers, seed) if workers else build(copies)

    def _find_factory(self) -> Callable[..., Any]:
        if self.config["id"] is None:
            raise UsageError("This needs an env, and the run has none. Name one with env.id=.")
        env_id = str(self.config["id"])
        if registered := registry.envs.find(env_id):
            return registered
        module, _, name = env_id.rpartition(":")
        if module and all(part.isidentifier() for part in name.split(".")):
            registry.import_module(module)
            if name not in gymnasium.registry:
                return registry.locate(env_id)
        suite = registry.import_suite(self.config["suite"])
        is_module = "." in env_id and all(map(str.isidentifier, env_id.split(".")))
        if is_module and self.config["suite"] != "bandit":  # whose ids are files
            suite = registry.import_suite("pettingzoo")  # No other suite's ids are modules.
        return suite.factory_for(env_id, self.config["max_steps"])

    def _simulator(self, copies: int, trains: bool) -> Simulator:
        simulator = self._adapt(copies)
        if (chosen := self.config["groups"]) and [g.name for g in simulator.groups] != [*chosen]:
            simulator.close()
            raise UsageError(
                "env.groups sorts the agents of PettingZoo, VMAS and RLGym envs. "
                f"{self.config['id']} has a single agent, or groups of its own."
            )
        simulator.reports_lives = self.config["end_on_life_loss"]
        simulator.trains, curriculum = trains, self.config["curriculum"]
        is_asked = bool(curriculum["lessons"]) and curriculum["success"] == "reported"
        simulator.reports_success = trains and is_asked
        return simulator

    def _adapt(self, copies: int) -> Simulator:
        factory, kwargs = self._factory, self.config["kwargs"]
        chosen, wants_state = self.config["groups"], self.config["state"]
        if not callable(factory):
            raise UsageError(f"env.id={self.config['id']} must be a function or class, not an env.")
        if isinstance(factory, type) and _is_a(factory, "vmas.simulator.scenario", "BaseScenario"):
            from torchrl_ext.envs import vmas

            factory = vmas.factory_of(factory, self.config["max_steps"])
        named, continuous = registry.parameters_of(factory), self.config["continuous_actions"]
        if "num_envs" in named:
            kwargs = kwargs | {"num_envs": copies}
        if "wants_state" in named:
            kwargs = kwargs | {"wants_state": wants_state}
        if "continuous_actions" in named and continuous is not None:
            kwargs = {"continuous_actions": continuous} | kwargs
        registry.check_arguments(factory, "env.kwargs", **kwargs)
        make = functools.partial(factory, **kwargs)
        first = make()

        def copies_of_first(count: int) -> list[Any]:
            made = [first, *(make() for _ in range(count - 1))]
            if len(set(map(_identity, made))) < count:
                raise UsageError(f"env.id={self.config['id']} must make a new env at each call.")
            return made

        if isinstance(first, Simulator):
            return first
        if isinstance(first, gymnasium.vector.VectorEnv):
            first.close()
            raise UsageError(
                f"env.id={self.config['id']} made a {type(first).__name__}, a vector env. Let it "
                "make one copy: env.num_envs batches them, and env.workers gives them processes."
            )
        if isinstance(first, gymnasium.Env):
            return GymSimulator(copies_of_first(copies))
        if isinstance(first, EnvBase):
            return TorchRLSimulator(copies_of_first(-(-copies // first.batch_size.numel())))
        if _is_a(type(first), "vmas.simulator.environment", "Environment"):
            from torchrl_ext.envs import vmas

            return vmas.VmasSimulator(first, chosen)
        if any(_is_a(type(first), "pettingzoo", name) for name in ("ParallelEnv", "AECEnv")):
            from torchrl_ext.envs import pettingzoo

            return pettingzoo.simulator_for(copies_of_first(copies), chosen, wants_state)
        if _is_a(type(first), "rlgym.api", "RLGym"):
            return RLGymSimulator(copies_of_first(copies), chosen)
        raise UsageError(
            f"env.id={self.config['id']} made a {type(first).__module__}.{type(first).__name__}. "
            "It must make one Gymnasium env, or a PettingZoo, TorchRL, VMAS or RLGym env."
        )


def _identity(env: Any) -> int:
    return id(env if isinstance(env, EnvBase) else getattr(env, "unwrapped", env))


def _is_a(kind: type, module: str, name: str) -> bool:
    """Checks without importing `module`: where it is not imported, nothing can be of its types."""
    found = sys.modules.get(module)
    return found is not None and issubclass(kind, getattr(found, name))

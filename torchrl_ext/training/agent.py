"""A trained agent, loaded without its env or its recipe."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from torchrl.envs import EnvBase

from torchrl_ext import registry
from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import Group
from torchrl_ext.envs.dialects import describe_dialect, rebuild_dialect
from torchrl_ext.envs.episodes import IS_INIT
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.live import LiveTransforms
from torchrl_ext.envs.players import WithPlayers
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import NonFiniteError, UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Controller, Policy
from torchrl_ext.plain_data import from_config
from torchrl_ext.training import checkpoints
from torchrl_ext.training.transfer import FrozenPlayer, adapted


def describe_agent(
    policy: Policy,
    env: EnvBase | None,
    transform_state: Mapping[str, torch.Tensor],
    cfg: DictConfig,
) -> dict[str, Any]:
    """After learning from a dataset with no env, the agent speaks as Gymnasium does."""
    simulator = None if env is None else env.simulator
    dialect = GymDialect(policy.groups) if simulator is None else simulator.dialect
    players = simulator.players if isinstance(simulator, WithPlayers) else {}
    return {
        "policy": policy.describe(),
        "weights": policy.state_dict(),
        "dialect": describe_dialect(dialect),
        "had_env": env is not None,
        "gamma": cfg.gamma,
        "transform_state": transform_state,
        "players": list(players),
        "frozen": {name: p.agent for name, p in players.items() if isinstance(p, FrozenPlayer)},
        **from_config({"transforms": cfg.env.transforms, "imports": cfg.imports}),
    }


def controller_of(agent: Mapping[str, Any], groups: Sequence[Group] | None = None) -> Controller:
    """A saved agent's policy, adapted to `groups` if given, or its own `kind` of controller."""
    description, kind = agent["policy"], Policy
    if "kind" in description:
        kind = registry.locate(description["kind"])
        if not (isinstance(kind, type) and issubclass(kind, Controller)):
            raise UsageError(
                f"This checkpoint names {description['kind']}, which is no controller."
            )
    elif groups is not None:
        return adapted(agent, groups)
    with torch.random.fork_rng(devices=[]):  # Initial weights must not use up the caller's.
        controller = kind.rebuild(description)
    controller.load_state_dict(agent["weights"])
    return controller


class Agent:
    """Everything between the env's own observation and its own action, on the CPU."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        registry.import_modules(description["imports"])
        self.policy = controller_of(description)
        self.dialect = rebuild_dialect(description["dialect"])
        self._acting = Acting(self.policy, Compiler("trace"), "agent", explore=False)
        self._transform_setup = (description["transforms"], description["transform_state"])
        self._transforms: LiveTransforms | None = None
        self._copies = 0
        self.reset()

    def reset(self, target_return: float | None = None) -> None:
        """Start a new episode, which clears memory and stacked frames.

        A Decision Transformer aims at `target_return` from now on.
        """
        self._is_first, self._earned = True, 0.0
        if target_return is not None:
            self.policy.ask_for(target_return)

    def act(self, observation: Any, action_mask: Any = None, reward: float | None = None) -> Any:
        """The deterministic action. Pass `action_mask` if the observation does not hold it.

        A Decision Transformer counts the `reward` that came with the observation, or else its
        own estimate of it.
        """
        if action_mask is not None and not any(group.masked for group in self.dialect.groups):
            raise UsageError("This agent was trained without action masks, so it cannot obey one.")
        now = self.dialect.read(observation, action_mask)
        for key, array in now.items():
            if not np.isfinite(array).all():
                raise NonFiniteError(f"The {'.'.join(key)} holds a NaN or an infinity.")
        if not self._is_first:
            self._earned += np.nan if reward is None else float(reward)
        return self.dialect.write(self.decide(now, self._earned), observation)

    def decide(self, now: Arrays, earned: float = np.nan) -> Arrays:
        """`act` on a simulator's arrays."""
        copies = len(next(iter(now.values())))
        if copies != self._copies:
            self._copies, self._is_first = copies, True
            self._transforms = self.live_transforms(copies)
        if self._transforms is None:
            so_far = {("episode_return",): np.full((copies, 1), earned, np.float32)}
            actions = self._acting(so_far | now | {IS_INIT: np.full((copies, 1), self._is_first)})
        else:
            actions = self._transforms.act(
                self._acting(self._transforms.observe(now, self._is_first))
            )
        self._is_first = False
        return actions

    def live_transforms(self, copies: int) -> LiveTransforms | None:
        configs, state = self._transform_setup
        return LiveTransforms(self.dialect, copies, configs, state) if configs else None


class TextAgent(ABC):
    """A saved agent that names its `text_agent` class reads and writes text, and needs no env."""

    @abstractmethod
    def __init__(self, description: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def evaluate(self, cfg: DictConfig) -> dict[str, float]: ...


def text_agent_of(agent: Mapping[str, Any]) -> TextAgent | None:
    if "text_agent" not in agent:
        return None
    kind = registry.locate(agent["text_agent"])
    if not (isinstance(kind, type) and issubclass(kind, TextAgent)):
        raise UsageError(f"This checkpoint names {agent['text_agent']}, which is no agent.")
    return kind(agent)


def load(path: Path | str, which: checkpoints.Which = "last") -> Agent | Any:
    """The agent of a run's folder, or of one checkpoint file. No code from the file runs."""
    agent = checkpoints.open_run(path, which, text_too=True)["agent"]
    return text_agent_of(agent) or Agent(agent)

"""A trained agent, loaded without its env or its recipe."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from torchrl.envs import EnvBase

from torchrl_ext import registry
from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import Group
from torchrl_ext.envs.episodes import IS_INIT
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.live import LiveTransforms
from torchrl_ext.envs.players import WithPlayers
from torchrl_ext.envs.rlgym import RLGymDialect
from torchrl_ext.envs.roster import PettingZooDialect
from torchrl_ext.envs.teams import VmasDialect
from torchrl_ext.envs.torchrl import TorchRLDialect
from torchrl_ext.errors import NonFiniteError, UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Policy
from torchrl_ext.plain_data import from_config
from torchrl_ext.training import checkpoints
from torchrl_ext.training.transfer import FrozenPlayer

_DIALECTS: dict[str, Any] = {
    kind.name: kind
    for kind in (GymDialect, VmasDialect, TorchRLDialect, PettingZooDialect, RLGymDialect)
}


def describe_agent(
    policy: Policy, env: EnvBase, transform_state: Mapping[str, torch.Tensor], cfg: DictConfig
) -> dict[str, Any]:
    simulator = env.simulator
    dialect = simulator.dialect
    players = simulator.players if isinstance(simulator, WithPlayers) else {}
    return {
        "policy": policy.describe(),
        "weights": policy.state_dict(),
        "dialect": {
            "name": dialect.name,
            "groups": [group.describe() for group in dialect.groups],
            "options": dialect.options,
        },
        "transform_state": transform_state,
        "players": list(players),
        "frozen": {name: p.agent for name, p in players.items() if isinstance(p, FrozenPlayer)},
        **from_config({"transforms": cfg.env.transforms, "imports": cfg.imports}),
    }


class Agent:
    """Everything between the env's own observation and its own action, on the CPU."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        registry.import_modules(description["imports"])
        with torch.random.fork_rng(devices=[]):  # Initial weights must not use up the caller's.
            self.policy = Policy.rebuild(description["policy"])
        self.policy.load_state_dict(description["weights"])
        saved = description["dialect"]
        groups = [Group.rebuild(group) for group in saved["groups"]]
        self._dialect = _DIALECTS[saved["name"]](groups, **saved["options"])
        self._acting = Acting(self.policy, Compiler("trace"), "agent", explore=False)
        self._transform_setup = (description["transforms"], description["transform_state"])
        self._transforms: LiveTransforms | None = None
        self._copies = 0
        self.reset()

    def reset(self) -> None:
        """Start a new episode, which clears memory and stacked frames."""
        self._is_first = True

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The deterministic action. Pass `action_mask` if the observation does not hold it."""
        if action_mask is not None and not any(group.masked for group in self._dialect.groups):
            raise UsageError("This agent was trained without action masks, so it cannot obey one.")
        now = self._dialect.read(observation, action_mask)
        for key, array in now.items():
            if not np.isfinite(array).all():
                raise NonFiniteError(f"The {'.'.join(key)} holds a NaN or an infinity.")
        copies = len(next(iter(now.values())))
        if copies != self._copies:
            self._copies, self._is_first = copies, True
            if self._transform_setup[0]:
                self._transforms = LiveTransforms(self._dialect, copies, *self._transform_setup)
        if self._transforms is None:
            actions = self._acting(now | {IS_INIT: np.full((copies, 1), self._is_first)})
        else:
            actions = self._transforms.act(
                self._acting(self._transforms.observe(now, self._is_first))
            )
        self._is_first = False
        return self._dialect.write(actions, observation)


def load(path: Path | str, which: checkpoints.Which = "last") -> Agent:
    """The agent of a run's folder, or of one checkpoint file. No code from the file runs."""
    return Agent(checkpoints.open_run(path, which)["agent"])

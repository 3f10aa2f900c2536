"""Planners over a model that the user already has."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.envs import EnvBase

from torchrl_ext.envs import Group
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.spaces import from_spec
from torchrl_ext.errors import NonFiniteError, UsageError
from torchrl_ext.planning.search import CEM, layout_of
from torchrl_ext.seeding import RandomStream


class Planner:
    """`act` and `reset`, as an agent has them. Every episode draws the same random numbers."""

    def __init__(self, act: Callable[[Any], Any], seed: int, reset: Callable[[], Any] = tuple):
        self._act, self._seed, self._reset = act, seed, reset
        self.reset()

    def reset(self) -> None:
        self._random = RandomStream(self._seed)
        self._reset()

    def act(self, observation: Any) -> Any:
        with self._random.active():
            return self._act(observation)


def with_model(
    env: gymnasium.Env[Any, Any],
    dynamics: Callable[[Any, Any], Any],
    reward: Callable[[Any, Any], Tensor],
    method: CEM | None = None,
    terminated: Callable[[Any], Tensor] | None = None,
) -> Planner:
    """Plans for `env`, of which it reads only the spaces.

    `dynamics` and `reward` take batches of observations and actions in the env's own units, as
    tensors or, for a Dict space, TensorDicts. `terminated` takes the next observations.
    """
    method, group = method or CEM(), Group(env.observation_space, env.action_space)
    dialect, layout = GymDialect([group]), layout_of(group)

    def step(states: Any, planned: Tensor) -> tuple[Any, Tensor, Tensor]:
        actions = TensorDict(layout.to_env(planned), len(planned))["action"]
        rewards = _column(reward(states, actions), len(planned), "reward")
        following = dynamics(states, actions)
        if (shape := getattr(following, "shape", None)) != states.shape:
            raise UsageError(f"dynamics must return shape {tuple(states.shape)}, not {shape}.")
        if terminated is None:
            return following, rewards, torch.ones_like(rewards)
        return following, rewards, 1 - _column(terminated(following), len(planned), "terminated")

    search = method.search(step, group)

    def act(observation: Any) -> Any:
        arrays = dialect.read(observation)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise NonFiniteError("The observation holds a NaN or an infinity.")
        actions = layout.to_env(search(TensorDict(arrays, 1)["observation"]))
        return dialect.write({key: value.numpy() for key, value in actions.items()}, observation)

    return Planner(act, method.seed)


def with_env(env: EnvBase, method: CEM | None = None) -> Planner:
    """Plans by stepping a stateless TorchRL env. `act` takes and gives a TensorDict."""
    if env.batch_locked or len(env.action_keys) != 1 or len(env.reward_keys) != 1:
        raise UsageError(
            "A planner needs a stateless TorchRL env (batch_locked=False) with one action and one "
            "reward. For any other, write its dynamics for planning.with_model."
        )
    space = from_spec(env.full_action_spec[env.action_key], 0)
    group = Group(gymnasium.spaces.Dict(), space, device=env.device or torch.device("cpu"))
    method, layout = method or CEM(), layout_of(group).to(group.device)

    def with_action(states: TensorDictBase, planned: Tensor) -> TensorDictBase:
        action = layout.to_env(planned)["action",].to(env.full_action_spec[env.action_key].dtype)
        return states.copy().set(env.action_key, action)

    def step(states: TensorDictBase, planned: Tensor) -> tuple[Any, Tensor, Tensor]:
        stepped = env.step(with_action(states, planned))
        rewards = _column(stepped["next"][env.reward_key], len(planned), "reward")
        return env.step_mdp(stepped), rewards, ~stepped["next", "terminated"]

    search = method.search(step, group)

    def act(observation: TensorDictBase) -> TensorDictBase:
        planned = search(observation.exclude("next").reshape(-1))
        return with_action(observation, planned.reshape(*observation.shape, -1))

    return Planner(act, method.seed)


def _column(values: Any, rows: int, name: str) -> Tensor:
    values = torch.as_tensor(values)
    if values.numel() != rows:
        raise UsageError(f"{name} must give one value for each of {rows} rows, not {values.shape}.")
    return values.reshape(rows, 1).float()

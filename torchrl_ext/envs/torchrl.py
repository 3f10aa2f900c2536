"""Any TorchRL env as a simulator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym_spaces
from gymnasium.vector import AutoresetMode
from tensordict import TensorDict, TensorDictBase
from torchrl import data
from torchrl.envs import EnvBase, MultiThreadedEnvWrapper, TransformedEnv

from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.rendering import Picture, picture_of
from torchrl_ext.envs.simulator import Dialect, Indices, Simulator
from torchrl_ext.envs.spaces import (
    Arrays,
    Key,
    array_dtype,
    as_key,
    choices,
    fitted,
    from_spec,
    joined,
    shape_of,
)
from torchrl_ext.envs.transforms import keeps_statistics, running_statistics
from torchrl_ext.errors import UsageError
from torchrl_ext.seeding import RandomStream

# Observations that TorchRL's own transforms and wrappers add, which are not the task's.
_BOOKKEEPING = {"action_mask", "episode_reward", "info", "is_init", "mask", "step_count"}


class TorchRLDialect(Dialect):
    """TensorDicts. `fields` gives, for each array, the env's own key, dtype and one-hot sizes."""

    name = "torchrl"

    def read(self, observation: Any, action_mask: Any = None) -> Arrays:
        if not isinstance(observation, TensorDictBase):
            raise UsageError("This agent was trained on a TorchRL env: pass it a TensorDict.")
        arrays: Arrays = {}
        for group in self.groups:
            batch = (observation.numel(), *group.shape)
            for key, leaf in group.observations.items():
                field = self.options["fields"][group.key(*key)]
                value = observation[field["key"]]
                if field["one_hot"]:
                    parts = value.byte().split(field["one_hot"], -1)
                    value = torch.stack([part.argmax(-1) for part in parts], -1)
                array = value.numpy(force=True).astype(array_dtype(leaf))
                arrays[group.key(*key)] = array.reshape(*batch, *shape_of(leaf))
            if group.masked:
                mask = observation[self.options["fields"][group.key("action_mask")]["key"]]
                array = mask.numpy(force=True).astype(bool)
                arrays[group.key("action_mask")] = array.reshape(*batch, -1)
        return arrays

    def write(self, actions: Arrays, observation: Any) -> Any:
        """A copy of `observation` with the actions in it, as `env.step` takes it."""
        result = observation.copy()
        for group in self.groups:
            batch = (*observation.batch_size, *group.shape)
            for key, leaf in group.actions.items():
                field = self.options["fields"][group.key(*key)]
                value = torch.tensor(fitted(actions[group.key(*key)], leaf))
                if sizes := field["one_hot"]:
                    indices = value.reshape(-1, len(sizes)).unbind(-1)
                    value = torch.cat(list(map(torch.nn.functional.one_hot, indices, sizes)), -1)
                value = value.reshape((*batch, *field["shape"]))
                result[field["key"]] = value.to(getattr(torch, field["dtype"]))
        return result


class TorchRLSimulator(Simulator):
    """Steps one batched env, or several of any one batch size, as a single batch."""

    def __init__(self, envs: Sequence[EnvBase]) -> None:
        _refuse_unsound(envs[0])
        self.envs = envs
        self._each = envs[0].batch_size.numel()
        self.copies = self._each * len(envs)
        self._carriers: list[TensorDictBase] = [TensorDict() for _ in envs]
        self._fields: dict[Key, dict[str, Any]] = {}
        self._reward_keys: dict[str, Key] = {}
        self.dialect = TorchRLDialect(self._find_groups(envs[0]), fields=self._fields)
        self.seed(0)

    def seed(self, seed: int) -> None:
        # Many TorchRL envs seed and use torch's global generator.
        self._random = RandomStream(self.seed_of(seed, 0))
        with self._random.active():
            for index, env in enumerate(self.envs):
                env.set_seed(self.seed_of(seed, index) >> 1)

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        if not hasattr(self.envs[0], "set_scenario"):
            raise UsageError("To take a scenario, a TorchRL env needs set_scenario(rows, values).")
        owners, rows = np.divmod(copies, self._each)
        for index in np.unique(owners).tolist():
            own = np.flatnonzero(owners == index)
            self.envs[index].set_scenario(
                rows[own].tolist(), [scenarios[each] for each in own.tolist()]
            )

    def reset(self, copies: Indices) -> Arrays:
        wanted = np.isin(np.arange(self.copies), copies).reshape(len(self.envs), self._each)
        parts = []
        with self._random.active(), torch.no_grad():
            for index in np.flatnonzero(wanted.any(1)).tolist():
                env, rows = self.envs[index], wanted[index]
                if rows.all():
                    self._carriers[index] = env.reset()
                else:
                    mask = torch.from_numpy(rows).reshape(*env.batch_size, 1)
                    carrier = self._carriers[index].set("_reset", mask)
                    self._carriers[index] = env.reset(carrier, select_reset_only=True)
                arrays = self.dialect.read(self._carriers[index])
                parts.append({key: array[rows] for key, array in arrays.items()})
        return joined(parts)

    def step(self, actions: Arrays) -> Arrays:
        parts = []
        with self._random.active(), torch.no_grad():
            for index, env in enumerate(self.envs):
                rows = slice(index * self._each, (index + 1) * self._each)
                own = {key: array[rows] for key, array in actions.items()}
                stepped = env.step(self.dialect.write(own, self._carriers[index]))
                parts.append(self._outcome(stepped["next"]))
                self._carriers[index] = env.step_mdp(stepped)
        return joined(parts)

    def _outcome(self, after: TensorDictBase) -> Arrays:
        arrays = self.dialect.read(after)
        for group in self.groups:
            reward = after[self._reward_keys[group.name]].float().reshape(self._each, -1)
            reward = reward.expand(-1, max(len(group.agents), 1)).reshape(-1, *group.shape, 1)
            arrays[group.key("reward")] = reward.numpy(force=True).copy()
        done, terminated = (
            after[flag].reshape(self._each, -1).all(1, keepdim=True).numpy(force=True)
            for flag in ("done", "terminated")
        )
        for group in self.groups:
            own = after.get(group.key("done"), None) if group.agents else None
            if own is not None and (own.reshape(self._each, -1).numpy(force=True) & ~done).any():
                raise UsageError(
                    f"An agent of '{group.name}' finished before its episode did. Recipes need "
                    "every agent to stay until the end."
                )
        arrays[TERMINATED], arrays[TRUNCATED] = terminated, done & ~terminated
        return arrays

    def _find_groups(self, env: EnvBase) -> list[Group]:
        if "done" not in env.full_done_spec:
            raise UsageError("The env needs a `done` flag at the root of its done spec.")
        dims = len(env.batch_size)
        teams = [
            name
            for name, spec in env.full_action_spec.items()
            if isinstance(spec, data.Composite) and spec.ndim > dims
        ]
        return [self._find_group(env, (name,)) for name in teams] or [self._find_group(env, ())]

    def _find_group(self, env: EnvBase, prefix: Key) -> Group:
        observed, acted = (
            specs[prefix] if prefix else specs
            for specs in (env.full_observation_spec, env.full_action_spec)
        )
        dims = len(env.batch_size) + len(prefix)
        observation_space = self._adopt(observed, prefix, "observation", dims)
        action_space = self._adopt(acted, prefix, "action", dims)
        masked = "action_mask" in observed and bool(choices(action_space))
        if masked:
            self._fields[*prefix, "action_mask"] = {"key": (*prefix, "action_mask")}
        name = prefix[0] if prefix else "agent"
        agents = tuple(f"{name}_{index}" for index in range(acted.shape[-1])) if prefix else ()

        rewards = [as_key(key) for key in env.reward_keys]
        own = [key for key in rewards if key[: len(prefix)] == prefix]
        own = own or [key for key in rewards if len(key) == 1]
        if len(own) != 1 or env.full_reward_spec[own[0]].shape[dims:].numel() != 1:
            raise UsageError(f"'{name}' needs exactly one reward per step. The env has {rewards}.")
        self._reward_keys[name] = own[0]
        return Group(observation_space, action_space, name, agents, masked)

    def _adopt(self, specs: Any, prefix: Key, role: str, dims: int) -> gym_spaces.Space[Any]:
        """The space of `specs`, which is a Dict unless they hold only one entry."""
        specs = specs.clone()
        for key, spec in list(specs.items(True, True)):
            is_noise = role == "observation" and as_key(key)[0] in _BOOKKEEPING
            if is_noise or isinstance(spec, data.NonTensor):
                del specs[key]
        for key, spec in reversed(list(specs.items(True))):
            if isinstance(spec, data.Composite) and spec.is_empty():
                del specs[key]
        names = list(specs.keys())
        if not names:
            raise UsageError(
                f"The env's specs have no {role} for {'.'.join(prefix) or 'the agent'}."
            )
        for key, spec in specs.items(True, True):
            path = as_key(key)
            one_hot = []
            if isinstance(spec, data.OneHot):
                one_hot = [int(n) for n in getattr(spec, "nvec", None) or [spec.space.n]]
            self._fields[*prefix, role, *path[len(names) == 1 :]] = {
                "key": (*prefix, *path),
                "shape": tuple(spec.shape[dims:]),
                "dtype": str(spec.dtype).removeprefix("torch."),
                "one_hot": one_hot,
            }
        return from_spec(specs[names[0]] if len(names) == 1 else specs, dims)

    def render(self) -> Picture:
        return picture_of(self.envs[0])

    def close(self) -> None:
        for env in self.envs:
            env.close(raise_if_closed=False)


def _refuse_unsound(env: EnvBase) -> None:
    while isinstance(env, TransformedEnv):
        for transform in env.transform.modules():
            if keeps_statistics(type(transform)):
                raise running_statistics(f"The env's {type(transform).__name__}")
        env = env.base_env
    mode = getattr(vars(env).get("_env"), "autoreset_mode", None)
    if mode == AutoresetMode.NEXT_STEP or isinstance(env, MultiThreadedEnvWrapper):
        env.close()
        raise UsageError(
            f"This {type(env).__name__} resets by itself a step late, which invents a transition "
            "after each episode. Make one copy and set env.num_envs, or use env=envpool."
        )

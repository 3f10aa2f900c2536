"""The env's transforms, run on observations that arrive from outside."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDictBase

from torchrl_ext.envs.batched import BatchedEnv, to_arrays
from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.simulator import Dialect, Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, as_key
from torchrl_ext.envs.transforms import load_transform_state, with_transforms
from torchrl_ext.errors import UsageError


class LiveTransforms:
    """One episode: `observe` and `act` alternate, and the transforms see them as env steps."""

    def __init__(
        self,
        dialect: Dialect,
        copies: int,
        configs: Sequence[Mapping[str, Any]],
        state: Mapping[str, torch.Tensor],
    ) -> None:
        self._feed = _Feed(dialect, copies)
        self._env = with_transforms(BatchedEnv(self._feed), configs).eval()
        load_transform_state(self._env, state)
        for transform in self._env.transform:
            reads, writes = (keys or () for keys in (transform.in_keys, transform.out_keys))
            if _names(reads, "reward") and _names(writes, "observation"):
                raise UsageError(
                    f"This agent observes rewards through {type(transform).__name__}, and "
                    "agent.act gets none. Put them into the env's own observation."
                )
        self.transforms = self._env.transform
        self._now: TensorDictBase | None = None
        self._sent: TensorDictBase | None = None

    def observe(self, raw: Arrays, is_first: bool) -> Arrays:
        self._feed.waiting = raw
        if is_first or self._now is None:
            self._now = self._env.reset()
        else:
            # `env.step` would run the action's transforms a second time.
            after = self._env.transform._step(self._sent, self._env.base_env._step(self._sent))
            self._now = self._env.step_mdp(self._now.set("next", after))
        return to_arrays(self._now)

    def act(self, decided: Arrays) -> Arrays:
        assert self._now is not None
        for key in self._env.action_keys:
            self._now[key] = torch.from_numpy(decided[as_key(key)])
        self._sent = self._env.transform.inv(self._now)
        return self._env.base_env.actions_in(self._sent)


def _names(keys: Sequence[Any], name: str) -> bool:
    return any(name in as_key(key) for key in keys)


class _Feed(Simulator):
    def __init__(self, dialect: Dialect, copies: int) -> None:
        self.dialect, self.copies = dialect, copies
        self.waiting: Arrays | None = None

    def reset(self, copies: Indices) -> Arrays:
        arrays, self.waiting = self.waiting, None
        if arrays is None:
            raise UsageError(
                "One of this agent's env.transforms steps the env by itself, as frame skipping "
                "does, and agent.act has no env to step. Train with it inside the env instead."
            )
        return dict(arrays)

    def step(self, actions: Arrays) -> Arrays:
        arrays = self.reset(np.arange(self.copies))
        for group in self.groups:
            arrays[group.key("reward")] = np.zeros((self.copies, *group.shape, 1), np.float32)
        arrays[TERMINATED] = arrays[TRUNCATED] = np.zeros((self.copies, 1), bool)
        return arrays

    def seed(self, seed: int) -> None:
        pass

    def close(self) -> None:
        pass

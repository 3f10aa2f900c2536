"""A simulator as a TorchRL env."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from tensordict import TensorDict, TensorDictBase
from torchrl.data import Binary, Categorical, Composite, Unbounded
from torchrl.envs import EnvBase

from torchrl_ext.envs.episodes import (
    ACTIVE,
    AGENT_DONE,
    AGENT_TERMINATED,
    DONE,
    IS_INIT,
    LENGTH,
    LIFE_LOST,
    LIVES,
    TERMINATED,
    TRUNCATED,
    Episodes,
    Lives,
)
from torchrl_ext.envs.simulator import Simulator
from torchrl_ext.envs.spaces import Arrays, Key, as_key, choices, fitted, to_spec
from torchrl_ext.envs.watchdog import env_call


class BatchedEnv(EnvBase):
    """The TorchRL env that every suite becomes. `docs/envs.md` lists its keys."""

    def __init__(
        self,
        simulator: Simulator,
        max_steps: int | None = None,
        *,
        clip_rewards: bool = False,
        end_on_life_loss: bool = False,
    ) -> None:
        super().__init__(batch_size=(simulator.copies,))
        self.simulator = simulator
        self.episodes = (Lives if end_on_life_loss else Episodes)(
            simulator, max_steps, clip_rewards
        )

        flag = Categorical(2, (simulator.copies, 1), dtype=torch.bool)
        observations, actions, rewards = (Composite(shape=self.batch_size) for _ in range(3))
        observations[IS_INIT] = flag.clone()
        observations[LENGTH] = Unbounded(flag.shape, dtype=torch.int64)
        if end_on_life_loss:
            observations[LIVES], observations[LIFE_LOST] = (
                observations[LENGTH].clone(),
                flag.clone(),
            )
        for group in simulator.groups:
            batch = (simulator.copies, *group.shape)
            if group.agents:
                for spec in (observations, actions, rewards):
                    spec[group.name] = Composite(shape=batch)
            for spec, leaves in ((observations, group.observations), (actions, group.actions)):
                for key, leaf in leaves.items():
                    spec[group.key(*key)] = to_spec(leaf, batch)
            if group.masked:
                size = sum(choices(group.action_space))
                observations[group.key("action_mask")] = Binary(
                    size, (*batch, size), None, torch.bool
                )
            for name in (ACTIVE, AGENT_DONE, AGENT_TERMINATED) if group.may_be_inactive else ():
                observations[group.key(name)] = Categorical(2, (*batch, 1), dtype=torch.bool)
            for key, leaf in group.states.items():
                shape = batch if group.takes_turns else batch[:1]
                observations[group.state_key(*key)] = to_spec(leaf, shape)
            observations[group.key("episode_return")] = Unbounded((*batch, 1))
            rewards[group.key("reward")] = Unbounded((*batch, 1))
        self.observation_spec = observations
        self.full_action_spec = actions
        self.full_reward_spec = rewards
        flags = {name: flag.clone() for (name,) in (DONE, TERMINATED, TRUNCATED)}
        self.full_done_spec = Composite(flags, shape=self.batch_size)
        self.is_closed = False

    def _reset(self, tensordict: TensorDictBase | None, **_: Any) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        copies = None if mask is None else mask.cpu().numpy().nonzero()[0]
        return self.to_tensordict(self.episodes.reset(copies))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        return self.to_tensordict(self.episodes.step(self.actions_in(tensordict)))

    def actions_in(self, tensordict: TensorDictBase) -> Arrays:
        return self.fitted_actions(lambda key: tensordict.get(key).numpy(force=True))

    def fitted_actions(self, action_at: Callable[[Key], NDArray[Any]]) -> Arrays:
        """Inside their bounds, which a transform's arithmetic may have overshot."""
        return {
            group.key(*key): fitted(action_at(group.key(*key)), leaf)
            for group in self.simulator.groups
            for key, leaf in group.actions.items()
        }

    def _set_seed(self, seed: int | None) -> None:
        if seed is not None:
            with env_call:
                self.simulator.seed(seed)
            if self.episodes.scenarios:
                self.episodes.scenarios.seed(seed)

    def close(self, *, raise_if_closed: bool = True) -> None:
        if not self.is_closed:
            self.is_closed = True
            with env_call:
                self.simulator.close()

    def to_tensordict(self, arrays: Arrays) -> TensorDictBase:
        # TorchRL writes into these tensors at a reset, so they cannot share the arrays.
        tensors = {key: torch.from_numpy(array.copy()) for key, array in arrays.items()}
        result = TensorDict._new_unsafe(
            {key[0]: tensor for key, tensor in tensors.items() if len(key) == 1}, self.batch_size
        )
        for group in self.simulator.groups:
            if group.agents:
                result[group.name] = TensorDict(batch_size=(*self.batch_size, *group.shape))
        for key, tensor in tensors.items():
            if len(key) > 1:
                result.set(key, tensor)
        return result

    @classmethod
    def _complete_done(cls, done_spec: Composite, data: TensorDictBase) -> TensorDictBase:
        return data  # `Episodes` sets every flag.


def to_arrays(tensordict: TensorDictBase) -> Arrays:
    return {as_key(key): value.numpy(force=True) for key, value in tensordict.items(True, True)}

"""The default collector."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDict, TensorDictBase
from torchrl.collectors import BaseCollector
from torchrl.envs import EnvBase

from torchrl_ext.data.acting import Acting
from torchrl_ext.data.recovery import retake
from torchrl_ext.envs.episodes import DONE, TRUNCATED
from torchrl_ext.envs.restarts import LostEpisodesError
from torchrl_ext.envs.spaces import Arrays, Key
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Controller


class FastCollector(BaseCollector):
    """Yields what TorchRL's `Collector(track_traj_ids=False)` does, for an env from `make_env`.

    The policy runs as one graph and each step is written into arrays allocated once.
    """

    def __init__(
        self,
        env: EnvBase,
        policy: Controller,
        *,
        frames_per_batch: int,
        total_frames: int = -1,
        return_same_td: bool = False,
        compiler: Compiler | None = None,
    ) -> None:
        super().__init__()
        (copies,) = env.batch_size
        if frames_per_batch % copies:
            raise UsageError(f"frames_per_batch must be a multiple of the env's {copies} copies.")
        self.env, self.policy = env, policy
        self.frames_per_batch, self.total_frames = frames_per_batch, total_frames
        self.return_same_td = return_same_td
        self.rollout = TensorDict(batch_size=(copies, frames_per_batch // copies))
        self._acting = Acting(policy, compiler or Compiler(device=policy.device), "policy", True)
        self._stepper = stepper_for(env)
        self._frames = 0
        # A later step's arrays may also hold the reward of the step before it.
        self._root_keys = list(self._stepper.reset())
        self._by_time: dict[Key, NDArray[Any]] = {}
        self._next_by_time: dict[Key, NDArray[Any]] = {}

    def iterator(self) -> Iterator[TensorDictBase]:
        acting, stepper, steps = self._acting, self._stepper, self.rollout.shape[1]
        while self.total_frames < 0 or self._frames < self.total_frames:
            for step in range(steps):
                now = stepper.now
                decided = acting(now)
                if not self._by_time:
                    self._allocate(self._by_time, {k: now[k] for k in self._root_keys} | decided)
                self._record(step, now, decided)
                try:
                    after, _ = stepper.step_and_reset(decided)
                except LostEpisodesError as lost:
                    now, decided, after, restarted = retake(lost, stepper, acting, decided)
                    self._record(step, now, decided)
                    if step:  # Their last real step is where those episodes end.
                        done = self._next_by_time[DONE][step - 1]
                        self._next_by_time[TRUNCATED][step - 1, restarted] |= ~done[restarted]
                        done[restarted] = True
                if not self._next_by_time:
                    self._allocate(self._next_by_time, after, "next")
                for key, column in self._next_by_time.items():
                    column[step] = after[key]
            self._frames += self.frames_per_batch
            yield self.rollout if self.return_same_td else self.rollout.clone()

    def _record(self, step: int, now: Arrays, decided: Arrays) -> None:
        for key, column in self._by_time.items():
            column[step] = decided[key] if key in decided else now[key]

    def _allocate(self, columns: Arrays, example: Arrays, *prefix: str) -> None:
        batch = self.rollout.batch_size
        for group in self.policy.groups:
            if group.agents and (*prefix, group.name) not in self.rollout.keys(True):
                self.rollout[*prefix, group.name] = TensorDict(batch_size=(*batch, *group.shape))
        for key, array in example.items():
            stored = np.zeros((*batch, *array.shape[1:]), array.dtype)
            self.rollout[*prefix, *key] = torch.from_numpy(stored)
            columns[key] = stored.swapaxes(0, 1)
        self.rollout.refine_names(None, "time")

    def set_seed(self, seed: int, static_seed: bool = False) -> int:
        following = self.env.set_seed(seed, static_seed=static_seed)
        self._stepper.reset()
        return following

    def state_dict(self) -> dict[str, Any]:
        """`env` is None if the env cannot be saved mid-episode."""
        env = self._stepper.state_dict()
        return {"frames": self._frames, "env": env, "memory": self._acting.memory}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._frames = state_dict["frames"]
        if state_dict["env"] is not None:
            self._stepper.load_state_dict(state_dict["env"])
            self._acting.memory = state_dict["memory"]

    def shutdown(
        self, timeout: float | None = None, close_env: bool = True, raise_on_error: bool = True
    ) -> None:
        if close_env:
            self.env.close(raise_if_closed=False)

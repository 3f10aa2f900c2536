"""The run that the hub serves: its trainer, its step and its envs."""

from __future__ import annotations

import time
import uuid

import msgspec

from torchrl_ext.llm.hub.messages import Env, RefusedError, Trainer

MOST_ENVS = 10_000


class Run(msgspec.Struct):
    key: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex[:12])
    trainer: Trainer | None = None
    step: int = 0
    is_finished: bool = False
    first_env_id: int = 0
    """Ids are never used again, so that the envs of earlier runs are known for what they are."""
    envs: list[Env] = []

    @property
    def next_env_id(self) -> int:
        return self.first_env_id + len(self.envs)

    def env(self, env_id: int | None) -> Env | None:
        if env_id is None or env_id >= self.next_env_id:
            return None
        if env_id < self.first_env_id:
            reason = f"`env_id` {env_id} is of an earlier run. Start the env or worker again."
            raise RefusedError(410, reason)
        return self.envs[env_id - self.first_env_id]

    def is_continued_by(self, trainer: Trainer) -> bool:
        """A trainer without a `run_id` is known by its W&B names and its checkpoint folder."""
        if self.trainer is None:
            return True
        names = ("run_id",) if trainer.run_id else _NAMES
        return all(getattr(trainer, name) == getattr(self.trainer, name) for name in names)


_NAMES = ("run_id", "wandb_group", "wandb_project", "checkpoint_dir")


class Presence:
    """Which envs are connected. Atropos's never say that they leave, so silence counts too."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._heard: dict[int, tuple[Env, float]] = {}
        self._left: set[int] = set()

    def hear(self, env_id: int, env: Env) -> None:
        if env_id not in self._left:
            self._heard[env_id] = env, time.monotonic()

    def leave(self, env_id: int) -> None:
        self._left.add(env_id)
        self._heard.pop(env_id, None)

    def connected(self) -> dict[int, Env]:
        oldest = time.monotonic() - self._timeout
        return {env_id: env for env_id, (env, heard) in self._heard.items() if heard > oldest}

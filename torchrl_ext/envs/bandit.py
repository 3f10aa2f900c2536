"""Contextual bandits as a simulator: each episode is one choice of an arm."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.features import TableDialect, encode_table
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError

_PAYOFFS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "linear": np.positive,
    "quadratic": np.square,
}


def ids() -> list[str]:
    return list(_PAYOFFS)


def factory_for(env_id: str, max_steps: int | None) -> Callable[..., Bandit]:
    def synthetic(
        num_envs: int, features: int = 8, arms: int = 5, noise: float = 0.5, task: int = 0
    ) -> Bandit:
        return Synthetic(num_envs, _PAYOFFS[env_id], features, arms, noise, task)

    def table(
        num_envs: int,
        label: str | None = None,
        categorical: Sequence[str] = (),
        ignore: Sequence[str] = (),
        held_out: float = 0.2,
    ) -> Bandit:
        if label is None:
            raise UsageError(f"Name the label column of {env_id} with env.kwargs.label=COLUMN.")
        if not isinstance(held_out, int | float) or not 0 <= held_out < 1:
            raise UsageError(f"env.kwargs.held_out must be from 0 to below 1, not {held_out!r}.")
        return Table(num_envs, *encode_table(path, str(label), categorical, ignore), held_out)

    path = Path(env_id).expanduser()
    if env_id not in _PAYOFFS and not path.is_file():
        raise UsageError(f"env.id must be {', '.join(ids())} or a table, and {path} is no file.")
    return synthetic if env_id in _PAYOFFS else table


class Bandit(Simulator):
    """Regret is what the best arm would have paid on average, less what the chosen one does."""

    time_limit = 1

    def __init__(self, copies: int, arms: int, features: int, noise: float) -> None:
        self.copies, self._noise, self._regret = copies, noise, 0.0
        (self._key,) = self.groups[0].observations
        self._contexts = np.zeros((copies, features), np.float32)
        self._means = np.zeros((copies, arms))
        self.seed(0)

    @abstractmethod
    def _draw(self, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Contexts, and each arm's mean reward in them."""

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(self.seed_of(seed, 0))

    def reset(self, copies: Indices) -> Arrays:
        self._contexts[copies], self._means[copies] = self._draw(len(copies))
        return {self._key: self._contexts[copies]}

    def step(self, actions: Arrays) -> Arrays:
        means = np.take_along_axis(self._means, actions["action",][:, None], 1)
        self._regret += float(self._means.max(1).sum() - means.sum())
        return {
            self._key: self._contexts.copy(),
            ("reward",): self._random.normal(means, self._noise).astype(np.float32),
            TERMINATED: np.ones((self.copies, 1), bool),
            TRUNCATED: np.zeros((self.copies, 1), bool),
        }

    def take_regret(self) -> float:
        """The sum over the choices since the last call."""
        regret, self._regret = self._regret, 0.0
        return regret

    def state_dict(self) -> Any:
        return {
            "key": self._key,
            "random": self._random.bit_generator.state,
            "contexts": self._contexts,
            "means": self._means,
        }

    def load_state_dict(self, state: Any) -> None:
        if tuple(state["key"]) != self._key:
            raise UsageError("The table has changed since this run was saved.")
        self._random.bit_generator.state = state["random"]
        self._contexts, self._means = state["contexts"].copy(), state["means"].copy()

    def close(self) -> None:
        pass


class Synthetic(Bandit):
    """An arm pays `payoff` of the context's projection on its own direction, which `task` fixes."""

    def __init__(
        self,
        copies: int,
        payoff: Callable[[NDArray[Any]], NDArray[Any]],
        features: int,
        arms: int,
        noise: float,
        task: int,
    ) -> None:
        for name, value, least in (("features", features, 1), ("arms", arms, 2), ("task", task, 0)):
            if not isinstance(value, int) or value < least:
                raise UsageError(f"env.kwargs.{name} must be a whole number of at least {least}.")
        if not isinstance(noise, int | float) or noise < 0:
            raise UsageError("env.kwargs.noise must be a number of at least 0.")
        directions = np.random.default_rng(task).normal(size=(features, arms))
        self._directions, self._payoff = directions / np.linalg.norm(directions, axis=0), payoff
        self.dialect = GymDialect([Group(Box(-np.inf, np.inf, (features,)), Discrete(arms))])
        super().__init__(copies, arms, features, noise)

    def _draw(self, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        contexts = self._random.standard_normal((count, len(self._directions)), np.float32)
        return contexts, self._payoff(contexts @ self._directions)


class Table(Bandit):
    """A row's label pays 1, and any other 0. Rows come in shuffled passes.

    Training never meets the `held_out` share, which is the same in every run, and evaluation
    meets nothing else.
    """

    def __init__(
        self,
        copies: int,
        dialect: TableDialect,
        features: NDArray[np.float32],
        labels: NDArray[np.int64],
        held_out: float,
    ) -> None:
        self.dialect, self._features, self._labels = dialect, features, labels
        self._arms = np.arange(len(dialect.labels))
        rows = np.random.default_rng(0).permutation(len(labels))
        kept_back, self._taught = np.split(rows, [int(held_out * len(rows))])
        self._tested = kept_back if len(kept_back) else rows
        super().__init__(copies, len(self._arms), features.shape[1], 0.0)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        self._waiting = np.zeros(0, np.int64)

    def _draw(self, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        while len(self._waiting) < count:
            following = self._random.permutation(self._taught if self.trains else self._tested)
            self._waiting = np.concatenate([self._waiting, following])
        rows, self._waiting = np.split(self._waiting, [count])
        return self._features[rows], self._labels[rows, None] == self._arms

    def state_dict(self) -> Any:
        return super().state_dict() | {"waiting": self._waiting}

    def load_state_dict(self, state: Any) -> None:
        super().load_state_dict(state)
        self._waiting = state["waiting"]

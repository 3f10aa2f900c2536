"""What a run trains, as the loop sees it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from omegaconf import DictConfig
from torchrl.envs import EnvBase

from torchrl_ext.data import Source
from torchrl_ext.envs.transforms import load_transform_state
from torchrl_ext.training.agent import describe_agent
from torchrl_ext.training.evaluation import Evaluator


class Subject(ABC):
    """An agent, and whatever it is judged on."""

    evaluates_first = False  # for one that is worth a score before it has learned

    @abstractmethod
    def agent(self) -> dict[str, Any]:
        """All that `tx.load` needs."""

    @abstractmethod
    def load_weights(self, weights: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def evaluate(self, cancelled: Callable[[], bool]) -> dict[str, float] | None:
        """Its figures, or None if `cancelled` cuts it short."""

    def state_dict(self) -> dict[str, Any]:
        """Its entries in a checkpoint, beside the `agent`."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """From a whole checkpoint, once the weights are loaded."""

    def metrics(self) -> dict[str, float]:
        return {}

    def finish(self) -> None:  # noqa: B027
        """Write what a finished run's folder holds beyond the common files."""


class PolicyInEnv(Subject):
    """A source's policy. Without an env it has no score."""

    def __init__(
        self, cfg: DictConfig, source: Source, env: EnvBase | None, evaluator: Evaluator | None
    ) -> None:
        self._cfg, self._source, self._env, self._evaluator = cfg, source, env, evaluator
        self._scenarios = None if env is None else env.episodes.scenarios

    def agent(self) -> dict[str, Any]:
        transforms = self._source.transform_state()
        return describe_agent(self._source.policy, self._env, transforms, self._cfg)

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self._source.policy.load_state_dict(weights)

    def evaluate(self, cancelled: Callable[[], bool]) -> dict[str, float] | None:
        if self._evaluator is None:
            return {}
        return self._evaluator(self._source.transform_state(), cancelled) or None

    def state_dict(self) -> dict[str, Any]:
        return {"scenarios": self._scenarios and self._scenarios.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._env is not None:
            load_transform_state(self._env, state["agent"]["transform_state"])
        if self._scenarios:  # Lessons go on even where the env's episodes cannot.
            self._scenarios.load_state_dict(state["scenarios"])

    def metrics(self) -> dict[str, float]:
        return self._scenarios.metrics() if self._scenarios else {}

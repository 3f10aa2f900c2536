"""A bandit's minibatches, and the regret of collecting them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_ext.data.collection import Collection
from torchrl_ext.data.source import Collecting, Minibatch
from torchrl_ext.envs.bandit import Bandit
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import assembled


class Latest(Collecting):
    """Each round as one minibatch, so that every frame is learned from exactly once."""

    def __init__(self, collection: Collection) -> None:
        super().__init__(collection, collection.frames_per_round)

    def advance(self) -> None:
        self.collection.collect()

    def __iter__(self) -> Iterator[Minibatch]:
        yield Minibatch(self._fetch, tuple(self.collection.views.values(True, True)))

    def _fetch(self, *tensors: Tensor) -> TensorDictBase:
        return assembled(self.collection.views, tensors).reshape(-1).to(self.policy.device)

    def updates_within(self, frames: int) -> int:
        return frames // self.frames_per_round


class WithRegret(Collecting):
    """`source`, logging `regret` since the run began and `step_regret` since the last row."""

    def __init__(self, source: Collecting, cfg: DictConfig) -> None:
        super().__init__(source.collection, source.batch_size)
        if cfg.env.workers or cfg.collector.name not in ("fast", "direct"):
            raise UsageError("Regret is counted in one process: use env.workers=0 collector=fast.")
        self._source, self.rings, self.schedules = source, source.rings, source.schedules
        self._simulator = source.collection.env.simulator
        self._regret, self._logged = 0.0, (0, 0.0)

    def advance(self) -> None:
        self._source.advance()
        if isinstance(self._simulator, Bandit):
            self._regret += self._simulator.take_regret()

    def figures(self) -> dict[str, float]:
        """None in an env whose best arms are unknown."""
        return {"regret": self._regret} if isinstance(self._simulator, Bandit) else {}

    def __iter__(self) -> Iterator[Minibatch]:
        return iter(self._source)

    def updates_within(self, frames: int) -> int:
        return self._source.updates_within(frames)

    def take_metrics(self) -> dict[str, float]:
        metrics = self._source.take_metrics() | self.figures()
        (frames, regret), self._logged = self._logged, (self.frames, self._regret)
        if "regret" in metrics and self.frames > frames:
            metrics["step_regret"] = (self._regret - regret) / (self.frames - frames)
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict() | {"regret": self._regret}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._source.load_state_dict(state)
        self._regret, self._logged = state["regret"], (self.frames, state["regret"])

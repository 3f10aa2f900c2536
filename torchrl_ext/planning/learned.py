"""Planners over the world model of a `dreamer` run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from torchrl_ext.envs import Group
from torchrl_ext.errors import UsageError
from torchrl_ext.models.dreamer import DreamerActor
from torchrl_ext.planning.known import Planner
from torchrl_ext.planning.search import CEM
from torchrl_ext.training import checkpoints
from torchrl_ext.training.agent import Agent


class _PlanningActor(DreamerActor):
    """Follows the episode as its parent does, and searches instead of asking its behaviour."""

    def __init__(self, group: Group, model: Mapping[str, Any], method: CEM, critic: bool) -> None:
        super().__init__(group, model)
        self._search = method.search(self._step, group, self._value if critic else None)

    def choose(self, latent: Tensor) -> Tensor:
        return self._search(latent)

    def _step(self, latent: Tensor, action: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        world = self.network
        # The most likely state hides a small action's effect.
        following = world.imagine(latent, action, draw=True)
        return following, world.expected(world.reward, following), world.goes_on(following)

    def _value(self, latent: Tensor) -> Tensor:
        return self.network.expected(self.critic, latent)


def load(
    path: Path | str,
    method: CEM | None = None,
    which: checkpoints.Which = "last",
    critic: bool = True,
) -> Planner:
    """The run's agent with a planner for its actor. The `critic` values what follows a plan."""
    method = method or (CEM(horizon=5) if critic else CEM())
    agent = checkpoints.open_run(path, which)["agent"]
    for actor in agent["policy"]["actors"]:
        if actor["kind"] != _kind(DreamerActor):
            raise UsageError(f"{path} holds no world model. The dreamer recipe learns one.")
        if method.gamma is None:
            method = replace(method, gamma=agent["gamma"])
        actor["kind"] = _kind(_PlanningActor)
        actor["arguments"] |= {"method": method, "critic": critic}
    loaded = Agent(agent)
    return Planner(loaded.act, method.seed, loaded.reset)


def _kind(actor: type) -> str:
    return f"{actor.__module__}:{actor.__qualname__}"

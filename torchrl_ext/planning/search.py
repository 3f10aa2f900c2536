"""TorchRL's CEM and MPPI planners, over any function that steps a batch of states."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor, nn
from torchrl.data import Bounded, Composite
from torchrl.modules import CEMPlanner, MPCPlannerBase, MPPIPlanner

from torchrl_ext.config.rules.kinds import POSITIVE, between, count, or_else
from torchrl_ext.envs import Group
from torchrl_ext.errors import UsageError
from torchrl_ext.models import ActionLayout

# From states and actions in [-1, 1] to the next states, and `[rows, 1]` rewards and chances of
# going on. States are a tensor or a TensorDict.
Step = Callable[[Any, Tensor], tuple[Any, Tensor, Tensor]]
Value = Callable[[Any], Tensor]

_RULES = {
    "horizon": count(1),
    "candidates": count(2),
    "elites": count(2),  # One has no spread.
    "iterations": count(1),
    "gamma": or_else(between(0, 1), None),
    "seed": count(0),
    "temperature": POSITIVE,
}


@dataclass(frozen=True)
class CEM:
    """Draws `candidates` plans from a normal, and refits it to the best `elites` of them.

    Without a `gamma`, it discounts as a learned model's run did, or else by 0.99.
    """

    horizon: int = 20
    candidates: int = 200
    elites: int = 20
    iterations: int = 4
    gamma: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not _RULES[name].accepts(value):
                raise UsageError(f"{name} must be {_RULES[name].expected}, not {value!r}.")
            if _RULES[name].is_count:
                object.__setattr__(self, name, int(value))
        if self.elites > self.candidates:
            raise UsageError(f"elites={self.elites} is more than candidates={self.candidates}.")

    def search(self, step: Step, group: Group, value: Value | None = None) -> Value:
        """From `[rows]` states to the first action of each one's best plan.

        A plan scores its discounted rewards, and the `value` of the state where it ends.
        """
        planner = self._planner(_Scorer(step, value, layout_of(group), group.device, self))

        def first_action(states: Any) -> Tensor:
            with torch.no_grad():
                return planner.planning(TensorDict({"state": states}, len(states), group.device))

        return first_action

    def _planner(self, scorer: _Scorer) -> MPCPlannerBase:
        return CEMPlanner(scorer, self.horizon, self.iterations, self.candidates, self.elites)


@dataclass(frozen=True)
class MPPI(CEM):
    """Weights each elite by `exp(score / temperature)`, in units of the elites' spread."""

    temperature: float = 1.0

    def _planner(self, scorer: _Scorer) -> MPCPlannerBase:
        sizes = (self.horizon, self.iterations, self.candidates, self.elites)
        # What TorchRL calls the temperature is its inverse.
        return MPPIPlanner(scorer, self._advantage, 1 / self.temperature, *sizes)

    def _advantage(self, plans: TensorDictBase) -> None:
        """TorchRL exponentiates this as it is. A raw score of ±110 would give a NaN action."""
        scores = plans["next", "reward"]
        elites = scores.topk(self.elites, 1).values
        plans["advantage"] = (scores - elites[:, :1]) / (elites.std(1, keepdim=True) + 1e-12)


def layout_of(group: Group) -> ActionLayout:
    layout = ActionLayout(group)
    if layout.sizes or not layout.is_bounded:
        raise UsageError(f"A planner needs bounded continuous actions, not {group.action_space}.")
    return layout


class _Scorer(nn.Module):
    """What TorchRL's planners ask of an env. A rollout is one step that pays a plan's score.

    They start from a unit normal and take the action for a vector, so here it is one in [-1, 1].
    """

    batch_locked, done_keys = False, ()

    def __init__(
        self,
        step: Step,
        value: Value | None,
        actions: ActionLayout,
        device: torch.device,
        settings: CEM,
    ) -> None:
        super().__init__()
        self._step, self._value, self.device = step, value, device
        self._gamma = 0.99 if settings.gamma is None else settings.gamma
        self.observation_spec = Composite()
        self.action_spec = Bounded(-1.0, 1.0, (actions.continuous,), device)

    def rollout(
        self, max_steps: int, policy: Any, tensordict: TensorDictBase, **_: Any
    ) -> TensorDictBase:
        states, plans = tensordict["state"].flatten(0, 1), policy.actions.flatten(0, 1)
        score, weight = plans.new_zeros(len(plans), 1), plans.new_ones(len(plans), 1)
        for action in plans.unbind(1):
            states, reward, goes_on = self._step(states, action)
            score = score + torch.where(weight > 0, weight * reward, 0)
            weight = weight * goes_on * self._gamma
        if self._value is not None:
            score = score + weight * self._value(states)
        # `topk` would rank a plan that drove the model to NaN first.
        score = score.nan_to_num(-1e15, -1e15, -1e15).reshape(*tensordict.shape, 1, 1)
        return TensorDict({"next": {"reward": score}}, (*tensordict.shape, 1))

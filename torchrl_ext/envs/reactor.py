"""A continuous stirred-tank reactor, batched in torch. `docs/reactor.md` describes the task."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError, unknown

RUNAWAY = 400.0
STEP_HOURS = 0.5
_SUBSTEPS = 10
# The peak temperatures that those substeps can follow, and that more of them are sized for.
_MILD_PEAK, _HIGHEST_PEAK = 440.0, 700.0

_LOG_RATE, _ACTIVATION = math.log(34_930_800), 11_843 / 1.98588
_HEATING, _COOLING = 5_960 / 500, 150 / 500
_FEED_T, _FEED_CA = 298.2, 10.0
_COOLANT_RANGE = (273.0, 322.0)
# The references for (T, Ca) at the two ends of the ramp.
_COLD, _HOT, _RAMP_STEPS = (311.2612, 8.57), (373.1311, 2.0), 52
_COLD_START = {"T": 311.2639, "Ca": 8.5698, "Tc": 292.0}
_SIGNALS: dict[str, dict[str, float]] = {
    "complete": {**_COLD_START, "ramp_at": 22, "steps": 90},
    "cold": {**_COLD_START, "ramp_at": math.inf, "steps": 90},
    "transition": {**_COLD_START, "ramp_at": 0, "steps": 68},
    "hot": {"T": 373.1311, "Ca": 2.0, "Tc": 305.04, "ramp_at": -math.inf, "steps": 90},
}
_VARIABLES = ("T", "Ca", "Tc", "ramp_at", "steps", "noise")


def integrate(state: Tensor, coolant: Tensor) -> Tensor:
    """The rows `T` and `Ca`, one step later, by the classic Runge-Kutta method."""
    inflow = torch.stack([_FEED_T + _COOLING * coolant, torch.full_like(coolant, _FEED_CA)])
    outflow, yields = state.new_tensor([[[-1 - _COOLING], [-1]], [[_HEATING], [-1]]])
    log_rate, activation = state.new_tensor([_LOG_RATE, -_ACTIVATION])

    def slope(at: Tensor) -> Tensor:
        temperature, concentration = at.unbind()
        rate = log_rate.addcdiv(activation, temperature).exp_().mul_(concentration)
        return inflow.addcmul(outflow, at).addcmul_(yields, rate)

    # The reaction is fastest once all of Ca has turned to heat. Only a hot start gets far.
    peak = min(float(state[0].add(state[1], alpha=_HEATING).max()), _HIGHEST_PEAK)
    substeps = (
        math.ceil(math.exp(_LOG_RATE - _ACTIVATION / peak)) if peak > _MILD_PEAK else _SUBSTEPS
    )
    step = STEP_HOURS / substeps
    for _ in range(substeps):
        first = slope(state)
        second = slope(state.add(first, alpha=step / 2))
        third = slope(state.add(second, alpha=step / 2))
        fourth = slope(state.add(third, alpha=step))
        state = state.add(first.add_(fourth).add_(second.add_(third), alpha=2), alpha=step / 6)
    return state


class Reactor(Simulator):
    """Observes `[T, Tc, Ca, Cref, Tref]`, and changes `Tc` by up to 10 K from the next step on.

    `noise` is the largest push on `T` and `Ca` at a step, as a share of their references' range.
    """

    time_limit = 90

    def __init__(self, num_envs: int = 1, noise: float = 0.05) -> None:
        self.copies, self._noise = num_envs, noise
        self.dialect = GymDialect([Group(Box(-np.inf, np.inf, (5,)), Box(-10, 10, (1,)))])
        self._cold = torch.tensor(_COLD, dtype=torch.float64).unsqueeze(1)
        self._span = torch.tensor(_HOT, dtype=torch.float64).unsqueeze(1) - self._cold
        # A row for each of `_VARIABLES`, then the step count.
        self._table = torch.zeros(len(_VARIABLES) + 1, num_envs, dtype=torch.float64)
        self._starts: dict[int, list[float]] = {}
        self._default_start = self._start({})
        self._random = torch.Generator()

    def seed(self, seed: int) -> None:
        self._random.manual_seed(self.seed_of(seed, 0))

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        self._starts = dict(zip(copies.tolist(), map(self._start, scenarios), strict=True))

    def _start(self, scenario: Mapping[str, Any]) -> list[float]:
        for name in scenario.keys() - {"signal", *_VARIABLES}:
            raise unknown("variable of the reactor:", name, ("signal", *_VARIABLES))
        if (signal := str(scenario.get("signal", "complete"))) not in _SIGNALS:
            raise unknown("signal of the reactor:", signal, _SIGNALS)
        values = {**_SIGNALS[signal], "noise": self._noise, **scenario}
        for name in _VARIABLES:
            if not isinstance(values[name], int | float):
                raise UsageError(f"The reactor's {name} must be a number, not {values[name]!r}.")
        return [*(values[name] for name in _VARIABLES), 0]

    def reset(self, copies: Indices) -> Arrays:
        starts = [self._starts.pop(copy, self._default_start) for copy in copies.tolist()]
        self._table[:, copies] = self._table.new_tensor(starts).T
        return {("observation",): self._observe()[copies]}

    @torch.inference_mode()
    def step(self, actions: Arrays) -> Arrays:
        state, (coolant, _, steps, noise, count) = self._table[:2], self._table[2:]
        push = torch.rand(state.shape, generator=self._random) * 2 - 1
        state[:] = (integrate(state, coolant) + push * noise * self._span).clamp_min(0)
        change = torch.from_numpy(actions["action",][:, 0]).clamp(-10, 10)
        coolant.add_(change).clamp_(*_COOLANT_RANGE)
        count += 1
        observation = self._observe()
        error = observation[:, 2:3] - observation[:, 3:4]
        return {
            ("observation",): observation,
            ("reward",): np.where(observation[:, :1] >= RUNAWAY, np.float32(-10), -error * error),
            TERMINATED: np.zeros((self.copies, 1), bool),
            TRUNCATED: (count >= steps).unsqueeze(1).numpy(),
        }

    def _observe(self) -> np.ndarray:
        temperature, concentration, coolant, ramp_at, _, _, count = self._table
        wanted = self._cold + self._span * ((count - ramp_at) / _RAMP_STEPS).clamp(0, 1)
        columns = [temperature, coolant, concentration, wanted[1], wanted[0]]
        return torch.stack(columns, 1).float().numpy()

    def state_dict(self) -> Any:
        return {"table": self._table.clone(), "random": self._random.get_state()}

    def load_state_dict(self, state: Any) -> None:
        self._table.copy_(state["table"])
        self._random.set_state(state["random"])

    def close(self) -> None:
        pass

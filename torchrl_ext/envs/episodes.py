"""Episode boundaries and raw returns, derived in one place for every suite."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchrl_ext.envs.scenarios import Scenarios
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.watchdog import env_call
from torchrl_ext.errors import UsageError

DONE, TERMINATED, TRUNCATED = ("done",), ("terminated",), ("truncated",)
IS_INIT, LENGTH = ("is_init",), ("episode_length",)
LIVES, LIFE_LOST, SUCCESS = ("lives",), ("life_lost",), ("success",)
# Under a group whose agents may be inactive. TorchRL would reset an env on a nested `done`.
ACTIVE, AGENT_DONE, AGENT_TERMINATED = "active", "agent_done", "agent_terminated"


class Episodes:
    """Adds the time limit, `done`, `is_init`, `episode_length` and each `episode_return`.

    The returns are summed here, below any transform, so they are always the raw ones.
    """

    ends_on_life_loss = False
    scenarios: Scenarios | None = None

    def __init__(
        self, simulator: Simulator, max_steps: int | None = None, clip_rewards: bool = False
    ) -> None:
        self.simulator, self.max_steps, self._clips = simulator, max_steps, clip_rewards
        copies = simulator.copies
        self._never = np.zeros((copies, 1), bool)
        self._rewards = {g.key("episode_return"): g.key("reward") for g in simulator.groups}
        self._returns = {
            group.key("episode_return"): np.zeros((copies, *group.shape, 1))
            for group in simulator.groups
        }
        self.now: Arrays = {}

    def reset(self, copies: Indices | None = None) -> Arrays:
        """What all copies show once `copies` (by default, all) have started new episodes."""
        if copies is None or not self.now:
            copies = np.arange(self.simulator.copies)
        with env_call:
            if self.scenarios and any(values := self.scenarios.begin(copies)):
                self.simulator.set_scenario(copies, values)
            fresh = self.simulator.reset(copies)
        for key, total in self._returns.items():
            total[copies] = 0
            fresh[key] = total[copies].astype(np.float32)
        fresh[LENGTH] = np.zeros((len(copies), 1), np.int64)
        fresh[IS_INIT] = np.ones((len(copies), 1), bool)
        for flag in (DONE, TERMINATED, TRUNCATED):
            fresh[flag] = self._never[copies]
        for group in self.simulator.groups:
            for name in (AGENT_DONE, AGENT_TERMINATED) if group.may_be_inactive else ():
                fresh[group.key(name)] = np.zeros((len(copies), *group.shape, 1), bool)
        if len(copies) < self.simulator.copies:
            for key, rows in fresh.items():
                fresh[key] = self.now[key].copy()
                fresh[key][copies] = rows
        self.now = fresh
        return fresh

    def step(self, actions: Arrays) -> Arrays:
        with env_call:
            after = self.simulator.step(actions)
        length = after[LENGTH] = self.now[LENGTH] + 1
        if self.max_steps:
            after[TRUNCATED] = after[TRUNCATED] | (length >= self.max_steps)
        after[DONE] = after[TERMINATED] | after[TRUNCATED]
        after[IS_INIT] = self._never
        for key, total in self._returns.items():
            total += after[self._rewards[key]]
            after[key] = total.astype(np.float32)
            if self._clips:
                after[self._rewards[key]] = np.sign(after[self._rewards[key]])
        reported = after.pop(SUCCESS, None)
        if self.scenarios and self.scenarios.lessons and after[DONE].any():
            succeeded = self._succeeded(self.scenarios.criterion, after, reported)
            self.scenarios.end(after[DONE].nonzero()[0], succeeded[:, 0])
        self.now = after
        return after

    def _succeeded(self, criterion: str | float, after: Arrays, reported: Any) -> Any:
        if criterion == "reported":
            if reported is None:
                raise unreported_success()
            return reported
        if isinstance(criterion, str):
            return after[TERMINATED] == (criterion == "terminated")
        returns = [total.reshape(len(total), -1) for total in self._returns.values()]
        return np.hstack(returns).mean(1, keepdims=True) >= criterion

    def step_and_reset(self, actions: Arrays) -> tuple[Arrays, Arrays]:
        """The step's outcome, and what the next step starts from."""
        after = self.step(actions)
        finished = after[DONE].nonzero()[0]
        return after, self.reset(finished) if len(finished) else after

    def state_dict(self) -> dict[str, Any] | None:
        with env_call:
            state = self.simulator.state_dict()
        if state is None:
            return None
        drawn = {"scenarios": self.scenarios.state_dict()} if self.scenarios else {}
        return {"simulator": state, "now": self.now, "returns": self._returns, **drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with env_call:
            self.simulator.load_state_dict(state["simulator"])
        self.now = state["now"]
        self._returns = {key: total.copy() for key, total in state["returns"].items()}
        if self.scenarios:
            self.scenarios.load_state_dict(state["scenarios"])


def unreported_success() -> UsageError:
    return UsageError(
        "The curriculum cannot tell a success: the env ended an episode without "
        "info['is_success']. Set env.curriculum.success to terminated, truncated or a return."
    )


class Lives(Episodes):
    """A lost life terminates, and sets `life_lost`. The game, its return and its length go on.

    Evaluation clears `ends_on_life_loss`, and plays whole games.
    """

    ends_on_life_loss = True

    def reset(self, copies: Indices | None = None) -> Arrays:
        if copies is None or not self.now:
            now, lost = super().reset(), self._never
            if LIVES not in now:
                raise UsageError("env.end_on_life_loss needs an env that reports info['lives'].")
        else:
            lost = self.now[LIFE_LOST].copy()
            goes_on = lost[copies, 0]
            now = dict(self.now) if goes_on.all() else super().reset(copies[~goes_on])
            for key in self._rewards.values():
                now.pop(key, None)
            for flag in (DONE, TERMINATED, IS_INIT):
                now[flag] = now[flag].copy()
                now[flag][copies] = flag == IS_INIT
            lost[copies] = False
        self.now = now | {LIFE_LOST: lost}
        return self.now

    def step(self, actions: Arrays) -> Arrays:
        lives = self.now[LIVES]
        after = super().step(actions)
        lost = (after[LIVES] < lives) & self.ends_on_life_loss
        after[LIFE_LOST] = lost & ~after[DONE]
        after[TERMINATED], after[DONE] = after[TERMINATED] | lost, after[DONE] | lost
        return after

"""Playing a whole agent in a scenario, with a trace of each step."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from tensordict import TensorDictBase
from torch import Tensor

from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import Group
from torchrl_ext.envs.episodes import ACTIVE, DONE, LENGTH, Episodes
from torchrl_ext.envs.restarts import LostEpisodesError
from torchrl_ext.envs.spaces import Arrays, Key
from torchrl_ext.graph import Compiler
from torchrl_ext.skills.agent import Agent
from torchrl_ext.skills.composed import Composed
from torchrl_ext.skills.composition import SET_POINT
from torchrl_ext.skills.memory import Memory
from torchrl_ext.skills.parts import blaming, built
from torchrl_ext.skills.senses import GIVEN
from torchrl_ext.skills.teacher import Teacher
from torchrl_ext.skills.validation import refuse_non_finite

SENSOR = "sensor/"
_WIDEST_TRACED = 16


class Watched(Composed):
    """Also writes the sensors, and the verdict of the agent's own goal."""

    def __init__(
        self, agent: Agent, groups: Sequence[Group], trained: Mapping[str, Any], example: Arrays
    ) -> None:
        goal = agent.config["goal"]
        with blaming("the agent's goal"):
            self._judges = [] if goal is None else [Teacher(built(goal))]
        super().__init__(agent, groups, trained, example)

    def compute(self, step: TensorDictBase, memories: Mapping[str, Memory]) -> dict[Key, Tensor]:
        sensors = {w.group.name: w.sense(step, memories[w.group.name]) for w in self.wired}
        outputs = self.decide(sensors, memories)
        for group, own in sensors.items():
            columns = {SENSOR + name: value for name, value in own.items() if name not in GIVEN}
            for judge in self._judges:
                with blaming("the agent's goal"):
                    seen = memories[group].of("judge").consult(judge, sensors=dict(own))
                columns |= {name: seen[name] for name in ("success", "failure", "finished")}
            outputs |= {("traced", group, name): value for name, value in columns.items()}
        return outputs


class Examination:
    def __init__(self, agent: Watched, compiler: Compiler) -> None:
        self._agent, self._acting = agent, Acting(agent, compiler, "agent", explore=False)

    def play(self, episodes: Episodes, count: int) -> pd.DataFrame:
        """A row for each agent and step of `count` episodes. The last row of each has no action."""
        first, tables = 0, []
        while first < count:
            with contextlib.suppress(LostEpisodesError):  # A server restarted: play them again.
                tables += self._play_once(episodes, first, count)
                first += episodes.simulator.copies
        names = dict.fromkeys(name for table in tables for name in table)
        blank = {id(table): np.full(len(table["step"]), np.nan) for table in tables}
        columns = {n: np.concatenate([t.get(n, blank[id(t)]) for t in tables]) for n in names}
        return pd.DataFrame(columns).sort_values(["episode", "agent", "step"], ignore_index=True)

    def _play_once(self, episodes: Episodes, first: int, count: int) -> list[Any]:
        """One episode in each copy, so that short episodes count no more than long ones."""
        now, tables = episodes.reset(), []
        going = first + np.arange(episodes.simulator.copies) < count
        while True:
            memory, decided = self._acting.memory, self._acting(now)
            refuse_non_finite({key: a[going] for key, a in decided.items() if key[0] != "next"})
            # No teacher need read the env's own reward, but it is the agent's score.
            refuse_non_finite({key: a[going] for key, a in now.items() if key[-1] == "reward"})
            tables += [self._rows(w, now, decided, going, first) for w in self._agent.wired]
            going = going & ~now[DONE][:, 0]
            if not going.any():
                return tables
            if now[DONE].any():  # Those copies play on unseen, and need legal actions.
                self._acting.memory = memory
                decided = self._acting(episodes.reset(now[DONE].nonzero()[0]))
            now = episodes.step(decided)

    def _rows(self, wired: Any, now: Arrays, decided: Arrays, going: Any, first: int) -> Any:
        group, prefix = wired.group, ("next", *wired.group.key("memory"))
        batch = (len(going), *group.shape)
        kept = {key[-1]: array for key, array in decided.items() if key[:-1] == prefix}

        def shared(array: Any) -> Any:
            return np.broadcast_to(array.reshape(-1, *[1] * len(group.shape)), batch)

        acts = ~shared(now[DONE]) & now.get(group.key(ACTIVE), np.ones(batch, bool)).reshape(batch)
        action = decided[group.key("action")].reshape(*batch, -1)
        columns = {
            "episode": shared(first + np.arange(len(going))),
            "agent": np.broadcast_to(np.array(group.agents or group.name), batch),
            "step": shared(now[LENGTH]),
            "skill": np.where(acts, wired.top.acting(kept, "skills/"), ""),
            "return": now[group.key("episode_return")],
            "action": np.where(acts[..., None], action, np.nan),
            **{key[-1]: a for key, a in decided.items() if key[:2] == ("traced", group.name)},
            **{SENSOR + n.partition(SET_POINT)[2]: a for n, a in kept.items() if SET_POINT in n},
        }
        table: dict[str, Any] = {}
        for name, array in columns.items():
            flat = array[going].reshape(going.sum() * np.prod(group.shape, dtype=int), -1).T
            if len(flat) <= _WIDEST_TRACED:
                table |= {name + f"[{i}]" * (len(flat) > 1): row for i, row in enumerate(flat)}
        return table


def summary(trace: pd.DataFrame) -> dict[str, Any]:
    """The figures of one scenario. Those of sensors leave out each episode's start."""
    last = trace.groupby(["episode", "agent"]).tail(1)
    returns = last.groupby("episode")["return"].mean().astype(float)
    figures: dict[str, Any] = {
        "eval_return": returns.mean(),
        "eval_return_std": returns.std(ddof=0),
        "eval_length": last.step.mean(),
    }
    if "failure" in trace:
        failed = trace.groupby("episode").failure.any()
        # A goal that would have ended the episode counts at any step, as it does in training.
        finished = trace[trace.step > 0].groupby(["episode", "step"]).finished.all()
        met = last.groupby("episode").success.all() | finished.groupby("episode").any()
        figures |= {"success_rate": (met & ~failed).mean(), "failure_rate": failed.mean()}
    sensors = trace[trace.step > 0].filter(like=SENSOR).astype(float)
    figures["sensors"] = {
        name.removeprefix(SENSOR): {
            **values.agg(["mean", "min", "max"]).to_dict(),
            "rms": float(np.sqrt(values.pow(2).mean())),
        }
        for name, values in sensors.items()
    }
    return figures | {
        "skills": trace.skill[trace.skill != ""].value_counts(normalize=True).to_dict()
    }

"""The env as one learned skill meets it, which any recipe can train on."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import EnvMaker, Simulator
from torchrl_ext.envs.episodes import (
    ACTIVE,
    AGENT_DONE,
    AGENT_TERMINATED,
    IS_INIT,
    SUCCESS,
    TERMINATED,
)
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.rendering import Picture
from torchrl_ext.envs.restarts import LostEpisodesError
from torchrl_ext.envs.simulator import Indices
from torchrl_ext.envs.spaces import Arrays, array_dtype, shape_of
from torchrl_ext.envs.teams import VmasDialect
from torchrl_ext.graph import Compiler
from torchrl_ext.skills.agent import Agent
from torchrl_ext.skills.teaching import SENSORS, TAUGHT, Carrying, Observing
from torchrl_ext.training import checkpoints

_SUCCESS = (TAUGHT, *SUCCESS)


def saved_policies(folders: Mapping[str, Any]) -> dict[str, Any]:
    """The last policy in each skill's run folder."""
    agents = {name: checkpoints.open_run(folder)["agent"] for name, folder in folders.items()}
    return {name: {key: own[key] for key in ("policy", "weights")} for name, own in agents.items()}


class Classroom(Simulator):
    """`env` under the teacher of one `skill`, with the skills in `trained` folders frozen.

    The work before and after the env's step is a graph each, built for about `steps` steps.
    `version` only marks the run's config, to tell later whether the skill has changed.
    """

    def __init__(
        self,
        num_envs: int,
        skill: str,
        agent: Mapping[str, Any],
        env: Mapping[str, Any],
        trained: Mapping[str, str],
        compile: bool | str = "auto",
        steps: int = 1000,
        version: str = "",
    ) -> None:
        self.inner = EnvMaker(env).simulator(0, num_envs)
        self.copies, self.time_limit = self.inner.copies, self.inner.time_limit
        self._compiler, self._steps = Compiler(compile), steps
        try:
            self._prepare(Agent.of(agent), skill, saved_policies(trained))
        except BaseException:
            self.close()
            raise

    def _prepare(self, agent: Agent, skill: str, trained: Mapping[str, Any]) -> None:
        wired = [agent.wire(group, trained) for group in self.inner.groups]
        observing, carrying = Observing(wired, skill), Carrying(wired, skill)
        self.inner.seed(0)
        self._given = self.inner.reset(np.arange(self.copies))
        for group, route in zip(self.inner.groups, observing.routes, strict=True):
            batch, space = (self.copies, *group.shape), route.pupil.action_space
            self._given[group.key("action")] = np.zeros(batch + shape_of(space), array_dtype(space))
            self._given[group.key("reward")] = np.zeros((*batch, 1), np.float32)
        self._actions = [group.key("action") for group in self.inner.groups]
        observed = [
            g.key(*key) for g in self.inner.groups for key in (*g.observed_keys, ("reward",))
        ]
        observing.shows_sensors = not carrying.is_needless
        seen = observing.rehearse({key: self._given[key] for key in (*observed, *self._actions)})
        self._observe = Acting(observing, self._compiler, "teacher", explore=False)
        self._carry = None
        if not carrying.is_needless:
            sensors = {key: array for key, array in seen.items() if key[0] == SENSORS}
            carrying.rehearse(sensors | {key: self._given[key] for key in self._actions})
            self._carry = Acting(carrying, self._compiler, "skills below", explore=False)
        self._taught = [key for key in seen if key[0] == TAUGHT]
        self._seen: Arrays = {}
        self._is_first = self._never = np.zeros((self.copies, 1), bool)

        groups = []
        for group, route in zip(self.inner.groups, observing.routes, strict=True):
            prefix, special = (TAUGHT, *group.key("observation")), route.pupil.place.special_spaces
            parts: dict[str, Any] = {
                key[-1]: special.get(key[-1]) or spaces.Box(-np.inf, np.inf, array.shape[-1:])
                for key, array in seen.items()
                if key[:-1] == prefix
            }
            whole = None if parts else spaces.Box(-np.inf, np.inf, seen[prefix].shape[-1:])
            own: Any = {"observation_space": whole or spaces.Dict(parts)}
            own["masked"] = (TAUGHT, *group.key("action_mask")) in seen
            groups.append(replace(group, action_space=route.pupil.action_space, **own))
        agents = [name for group in groups for name in group.agents]
        self.dialect = VmasDialect(groups, agents=agents) if agents else GymDialect(groups)
        self._replaced = {
            g.key(*k) for g in self.inner.groups for k in (*g.observations, ("action_mask",))
        }

    def seed(self, seed: int) -> None:
        self.inner.seed(seed)
        if not self.reports_success and _SUCCESS in self._taught:  # The graph can leave it out.
            self._taught.remove(_SUCCESS)
            self._observe.policy.out_keys.remove(_SUCCESS)
        if self.trains:
            self._compiler.expected_calls = dict.fromkeys(("teacher", "skills below"), self._steps)

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        self.inner.set_scenario(copies, scenarios)

    def reset(self, copies: Indices) -> Arrays:
        fresh, restarts = self.inner.reset(copies), self._never.copy()
        restarts[copies] = True
        self._given = self._given | _with_rows(self._given, fresh, copies)
        # The graph has a fixed size, so it also runs on the other copies, which must not move on.
        memory, seen = self._observe.memory, self._observe(self._given | {IS_INIT: restarts})
        if len(copies) < self.copies:
            self._observe.memory = _with_rows(memory, _rows(self._observe.memory, copies), copies)
            seen = _with_rows(self._seen, _rows(seen, copies), copies)
        self._seen, self._is_first = seen, self._is_first | restarts
        shown = {key: array for key, array in fresh.items() if key not in self._replaced}
        taught = (key for key in self._taught if key[-1] not in ("reward", *TERMINATED, *SUCCESS))
        return shown | {key[1:]: seen[key][copies] for key in taught}

    def step(self, actions: Arrays) -> Arrays:
        chosen = {key: actions[key] for key in self._actions}
        if self._carry is None:
            after = self.inner.step(chosen)
        else:
            memory = self._carry.memory
            try:
                after = self.inner.step(
                    self._carry(self._seen | chosen | {IS_INIT: self._is_first})
                )
            except LostEpisodesError:  # The step will be taken again.
                self._carry.memory = memory
                raise
        self._given, self._is_first = after | chosen, self._never
        comers = [group for group in self.groups if group.may_be_inactive]
        for group in comers:  # An agent's last step is taught too.
            self._given[group.key(ACTIVE)] = after[group.key(ACTIVE)] | after[group.key(AGENT_DONE)]
        with torch.inference_mode():  # It makes each of these small operations cheaper.
            seen = self._seen = self._observe(self._given | {IS_INIT: self._never})

        outcome = {key: array for key, array in after.items() if key not in self._replaced}
        outcome |= {key[1:]: seen[key] for key in self._taught}
        for group in comers:
            ended = self._given[group.key(ACTIVE)] & outcome[TERMINATED][:, None]
            outcome[group.key(ACTIVE)] = after[group.key(ACTIVE)] & ~ended
            for key in (group.key(AGENT_DONE), group.key(AGENT_TERMINATED)):
                outcome[key] = after[key] | ended
        outcome[TERMINATED] = outcome[TERMINATED] | after[TERMINATED]
        return outcome

    def render(self) -> Picture:
        return self.inner.render()

    def state_dict(self) -> Any:
        if (inner := self.inner.state_dict()) is None:
            return None
        memories = [acting.memory for acting in (self._observe, self._carry) if acting]
        arrays = (self._given, self._seen, self._is_first)
        return {"inner": inner, "memories": memories, "arrays": arrays}

    def load_state_dict(self, state: Any) -> None:
        self.inner.load_state_dict(state["inner"])
        self._given, self._seen, self._is_first = state["arrays"]
        for acting, memory in zip((self._observe, self._carry), state["memories"], strict=False):
            acting.memory = memory  # type: ignore[union-attr]

    def close(self) -> None:
        self.inner.close()


def _rows(arrays: Arrays, copies: Indices) -> Arrays:
    return {key: array[copies] for key, array in arrays.items()}


def _with_rows(arrays: Arrays, rows: Arrays, copies: Indices) -> Arrays:
    """The arrays that `rows` has, with those rows in place of the old ones."""
    result = {key: arrays[key].copy() for key in rows}
    for key, array in result.items():
        array[copies] = rows[key]
    return result

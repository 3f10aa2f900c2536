"""One copy of a PettingZoo env, parallel or turn-based, as a sequence of moments."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from torchrl_ext import registry
from torchrl_ext.errors import UsageError

ByAgent = Mapping[Hashable, Any]


@dataclass(slots=True)
class Moment:
    """What one copy shows after a reset or a step. Only `active` and `ended` agents are read."""

    active: Sequence[Hashable]
    observations: ByAgent
    infos: ByAgent
    rewards: ByAgent = field(default_factory=dict)
    ended: Mapping[Hashable, bool] = field(default_factory=dict)
    """The agents whose episodes this step ended: True if terminated, False if only truncated."""
    state: Any = None
    """The global state. Where agents take turns, one for each agent that is observed."""


class Game(ABC):
    acts: ClassVar[Literal["while_present", "in_turns"]]

    def __init__(self, env: Any) -> None:
        self.env = env
        self.blank_state: Any = None
        """Zeros in the form of the global state. Setting it asks for that state."""
        self.active: Sequence[Hashable] = ()
        self.options: dict[str, Any] | None = None
        """The scenario of the next reset."""

    @abstractmethod
    def reset(self, seed: int | None) -> Moment: ...

    @abstractmethod
    def step(self, actions: dict[Hashable, Any]) -> Moment:
        """`actions` holds one for each agent in `active`."""

    def _state(self, ended: Mapping[Hashable, bool], goes_on: bool) -> Any:
        """Nothing bootstraps once all have terminated, and some envs have no state by then."""
        if self.blank_state is None or (not goes_on and all(ended.values())):
            return self.blank_state
        return self.env.state()

    def _reset_env(self, seed: int | None) -> Any:
        given, self.options = {} if self.options is None else {"options": self.options}, None
        try:
            result = self.env.reset(seed=seed, **given)
        except TypeError:
            if "seed" not in registry.signature_of(self.env.unwrapped.reset).parameters:
                raise UsageError(
                    "The env must define reset(self, seed=None, options=None)."
                ) from None
            raise
        if not getattr(self.env, "agents", None):
            raise UsageError("The env's reset() must put the agents that start into self.agents.")
        return result


class ParallelGame(Game):
    acts = "while_present"

    def reset(self, seed: int | None) -> Moment:
        result = self._reset_env(seed)
        if not _are_mappings(result, 2):
            raise UsageError(
                "The env's reset() must return (observations, infos), two dicts by agent. "
                f"It returned {result!r:.200}"
            )
        self.active = list(self.env.agents)
        return Moment(self.active, result[0], result[1], state=self._state({}, goes_on=True))

    def step(self, actions: dict[Hashable, Any]) -> Moment:
        try:
            result = self.env.step(actions)
        except KeyError as error:
            if error.args and error.args[0] in set(self.env.possible_agents) - set(self.active):
                raise UsageError(
                    f"The env's step() looked up {error}, which is absent and gets no action. "
                    "Remove an agent from self.agents as it ends, and loop over self.agents."
                ) from error
            raise
        if not _are_mappings(result, 5):
            raise UsageError(
                "The env's step() must return (observations, rewards, terminations, truncations, "
                f"infos), five dicts by agent. It returned {result!r:.200}"
            )
        observations, rewards, terminations, truncations, infos = result
        present, ended = self.env.agents, {}
        for agent in self.active:
            if agent not in rewards:
                raise UsageError(f"The env's step() gave no reward to {agent}, which acted.")
            if terminations.get(agent) or truncations.get(agent):
                ended[agent] = bool(terminations.get(agent))
            elif agent not in present:
                raise _left_unended(agent)
        self.active = [a for a in present if not (terminations.get(a) or truncations.get(a))]
        state = self._state(ended, goes_on=bool(self.active))
        return Moment(self.active, observations, infos, rewards, ended, state)


class TurnGame(Game):
    """A step is one move, with the steps that PettingZoo then needs to remove ended agents."""

    acts = "in_turns"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._playing: list[Hashable] = []
        self._unpaid: dict[Hashable, Any] = {}

    def reset(self, seed: int | None) -> Moment:
        self._reset_env(seed)
        for name in ("agent_selection", "rewards", "terminations", "truncations", "infos"):
            if not hasattr(self.env, name):
                raise UsageError(f"The env's reset() must set self.{name}.")
        self._playing = []
        # What the reset itself pays, as a forced bet does, comes with the first move.
        self._unpaid = dict(getattr(self.env, "_cumulative_rewards", {}))
        moment = self._settle({})
        if not moment.active:
            raise UsageError("Every agent is terminated or truncated straight after reset().")
        return moment

    def step(self, actions: dict[Hashable, Any]) -> Moment:
        rewards, self._unpaid = self._unpaid, {}
        self._move(actions[self.active[0]], rewards)
        return self._settle(rewards)

    def _move(self, action: Any, rewards: dict[Hashable, Any]) -> None:
        self.env.step(action)
        for agent, reward in self.env.rewards.items():
            rewards[agent] = rewards.get(agent, 0) + reward

    def _settle(self, rewards: dict[Hashable, Any]) -> Moment:
        env = self.env
        observations, infos, states = {}, {}, {}
        ended: dict[Hashable, bool] = {}

        def observe(agent: Hashable, keep: Any) -> None:
            observations[agent] = keep(env.observe(agent))
            infos[agent] = copy.copy(env.infos.get(agent))
            states[agent] = keep(self._state(ended, goes_on=bool(self._playing)))

        while True:
            present, terminations, truncations = env.agents, env.terminations, env.truncations
            playing = [a for a in present if not (terminations.get(a) or truncations.get(a))]
            leaving = [agent for agent in self._playing if agent not in playing]
            self._playing, selected = playing, env.agent_selection
            for agent in leaving:
                if not (terminations.get(agent) or truncations.get(agent)):
                    raise _left_unended(agent)
                ended[agent] = bool(terminations.get(agent))
            for agent in leaving:
                observe(agent, copy.deepcopy)  # Later calls may write into the same arrays.
            if not present or selected in playing:
                break
            if selected not in present:
                raise UsageError(
                    f"The env's agent_selection is {selected!r}, not one of its agents."
                )
            self._move(None, rewards)
            if selected in env.agents:
                raise UsageError(
                    f"{selected} has ended, but step(None) did not remove it. For an agent that "
                    "has ended, step() must call self._was_dead_step(action)."
                )
        self.active = [selected] if playing else []
        if playing:
            observe(selected, lambda value: value)
        return Moment(self.active, observations, infos, rewards, ended, states)


def _are_mappings(result: Any, count: int) -> bool:
    return (
        isinstance(result, tuple | list)
        and len(result) == count
        and all(isinstance(part, (dict, Mapping)) for part in result)
    )


def _left_unended(agent: Hashable) -> UsageError:
    return UsageError(f"{agent} left the env's agents without being terminated or truncated.")

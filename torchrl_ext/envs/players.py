"""Groups that do not learn. To the others, they are part of the env."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from torchrl_ext import registry
from torchrl_ext.envs.codec import Codec
from torchrl_ext.envs.episodes import ACTIVE, IS_INIT
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.masks import MASK
from torchrl_ext.envs.rendering import Picture
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, array_dtype, choice_sizes, fitted, shape_of
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.seeding import RandomStream, derive_seed


class Player(ABC):
    def __init__(self, group: Group) -> None:
        self.group, self.memory = group, dict[Any, Any]()

    @abstractmethod
    def act(self, now: Arrays) -> Arrays:
        """The group's actions. It may draw from the global generators, and keep `memory`."""


class ScriptedPlayer(Player):
    """Calls `function(observation)` for each active agent, with the env's own kind of values.

    It also passes `action_mask` and the `agent`'s name to a function that names them.
    """

    def __init__(self, function: Callable[..., Any], group: Group) -> None:
        super().__init__(group)
        self._function, self._wanted = function, registry.parameters_of(function)
        self._observations = Codec(group.observation_space, group.key("observation"))
        self._actions = Codec(group.action_space, group.key("action"))

    def act(self, now: Arrays) -> Arrays:
        group = self.group
        batch = (len(now[IS_INIT]), *group.shape)
        active = now.get(group.key(ACTIVE), np.ones(batch, bool)).reshape(batch)
        actions = {
            group.key(*key): np.zeros((*batch, *shape_of(leaf)), array_dtype(leaf))
            for key, leaf in group.actions.items()
        }
        if not active.any():
            return actions
        seen = {group.key(*key): now[group.key(*key)][active] for key in group.observed_keys}
        chosen = []
        agents = active.nonzero()[1]
        for row, observation in enumerate(self._observations.decode(seen)):
            mask = seen[group.key(MASK)][row] if group.masked else None
            known = {"agent": group.agents[agents[row]], MASK: mask}
            chosen.append(
                self._function(observation, **{k: v for k, v in known.items() if k in self._wanted})
            )
        try:
            encoded = self._actions.encode(chosen)
        except UsageError as error:
            raise UsageError(f"groups.{group.name}.player gave a bad action. {error}") from None
        for key, leaf in group.actions.items():
            actions[group.key(*key)][active] = fitted(encoded[group.key(*key)], leaf)
        return actions


class RandomPlayer(Player):
    """Uniform over the legal choices and within bounds, and standard normal without bounds."""

    def act(self, now: Arrays) -> Arrays:
        group, actions = self.group, {}
        batch, mask = (len(now[IS_INIT]), *group.shape), now.get(group.key(MASK))
        for key, leaf in group.actions.items():
            shape, sizes = (*batch, *shape_of(leaf)), choice_sizes(leaf)
            if sizes is None:
                low, high = (np.asarray(getattr(leaf, side), float) for side in ("low", "high"))
                with np.errstate(invalid="ignore", over="ignore"):
                    uniform = low + (high - low) * np.random.random(shape)
                values = fitted(np.where(high - low < 1e15, uniform, np.random.randn(*shape)), leaf)
            else:
                scores = np.random.random((*batch, sizes.sum()))
                if mask is not None:
                    scores, mask = scores + mask[..., : sizes.sum()], mask[..., sizes.sum() :]
                parts = np.split(scores, np.cumsum(sizes)[:-1], -1)
                values = np.stack([part.argmax(-1) for part in parts], -1).reshape(shape)
            actions[group.key(*key)] = values.astype(array_dtype(leaf))
        return actions


class WithPlayers(Simulator):
    """`simulator` without the groups of `players`, which act by themselves."""

    def __init__(
        self, simulator: Simulator, players: Mapping[str, Callable[[Group], Player]]
    ) -> None:
        self.inner, self.copies, self.time_limit = simulator, simulator.copies, simulator.time_limit
        groups = {group.name: group for group in simulator.groups}
        for name in players.keys() - groups.keys():
            raise unknown("group", name, groups)
        learning = [group for name, group in groups.items() if name not in players]
        if not learning:
            raise UsageError("Every group is scripted or frozen, so none is left to learn.")
        self.players = {name: make(groups[name]) for name, make in players.items()}
        self.dialect = type(simulator.dialect)(learning, **simulator.dialect.options)
        self._seen: Arrays = {}
        self._random = RandomStream(0)

    def seed(self, seed: int) -> None:
        self.inner.seed(seed)
        self._random = RandomStream(derive_seed(seed, "players"))

    def set_scenario(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        self.inner.set_scenario(copies, scenarios)

    def reset(self, copies: Indices) -> Arrays:
        fresh = self.inner.reset(copies) | {IS_INIT: np.ones((len(copies), 1), bool)}
        for key, rows in fresh.items():
            if key == IS_INIT or key[0] in self.players:
                if len(copies) < self.copies:
                    rows, given = self._seen[key].copy(), rows
                    rows[copies] = given
                self._seen[key] = rows
        return self._of_learners(fresh)

    def step(self, actions: Arrays) -> Arrays:
        with self._random.active():
            for player in self.players.values():
                actions = actions | player.act(self._seen)
        after = self.inner.step(actions)
        self._seen = {key: array for key, array in after.items() if key[0] in self.players}
        self._seen[IS_INIT] = np.zeros((self.copies, 1), bool)
        return self._of_learners(after)

    def _of_learners(self, arrays: Arrays) -> Arrays:
        return {k: a for k, a in arrays.items() if k[0] not in self.players and k != IS_INIT}

    def render(self) -> Picture:
        return self.inner.render()

    def state_dict(self) -> Any:
        inner = self.inner.state_dict()
        if inner is None:
            return None
        memories = {name: player.memory for name, player in self.players.items()}
        return {
            "inner": inner,
            "seen": self._seen,
            "random": self._random.state,
            "memories": memories,
        }

    def load_state_dict(self, state: Any) -> None:
        self.inner.load_state_dict(state["inner"])
        self._seen, self._random.state = state["seen"], state["random"]
        for name, memory in state["memories"].items():
            self.players[name].memory = memory

    def close(self) -> None:
        self.inner.close()

"""The figures of the episodes that training plays."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.models.rivalry import LEARNS, outcomes


class Tally:
    def __init__(self, groups: Sequence[Group]) -> None:
        # Not the groups themselves: an actor sends its tally with every rollout.
        self._groups = [(group.name, group.key(), len(group.agents)) for group in groups]
        self._rewards = [("next", *group.key("reward")) for group in groups]
        self._agents = sum(len(group.agents) or 1 for group in groups)
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._games: Counter[str] = Counter()

    def add(self, arrays: Arrays) -> None:
        """Count a round, given as the arrays of its rollout."""
        groups, sums, done = self._groups, self._sums, arrays["next", "done"]
        sums["frames"] += done.size
        for key in self._rewards:
            sums["step_reward"] += float(np.add.reduce(arrays[key], None)) / self._agents
        if not np.count_nonzero(done):
            return
        done = done[..., 0]
        if ("next", "life_lost") in arrays:  # The game, and its return, go on.
            done = done & ~arrays["next", "life_lost"][..., 0]
        sums["episodes"] += int(done.sum())
        sums["episode_length"] += float(arrays["next", "episode_length"][done].sum())
        sums["truncated_share"] += float((~arrays["next", "terminated"][done]).sum())
        returns = [arrays["next", *key, "episode_return"][done] for _, key, _ in groups]
        for (name, _, agents), own in zip(groups, returns, strict=True):
            sums["episode_return"] += float(own.sum()) / self._agents
            if len(groups) > 1:
                sums[f"episode_return/{name}"] += float(own.sum()) / agents
        if (*groups[0][1], *LEARNS) in arrays:
            learns = [arrays[*key, *LEARNS][done] for _, key, _ in groups]
            self._games.update(outcomes(*(np.hstack(each)[..., 0] for each in (learns, returns))))

    def merge(self, other: Tally) -> None:
        for name, total in other._sums.items():
            self._sums[name] += total
        self._games.update(other._games)

    def take(self) -> dict[str, float]:
        """Means over the steps taken, and over the episodes ended, since the last call."""
        sums, self._sums = self._sums, defaultdict(float)
        games, self._games = self._games, Counter()
        frames, episodes = sums.pop("frames", 0), sums.pop("episodes", 0)
        metrics = {"step_reward": sums.pop("step_reward") / frames} if frames else {}
        metrics |= {name: count / games.total() for name, count in games.items() if games.total()}
        return metrics | {name: total / episodes for name, total in sums.items() if episodes}

"""mpe2's tasks in parallel form, with each observation computed once."""

from __future__ import annotations

from typing import Any

import numpy as np
from pettingzoo.utils.conversions import aec_to_parallel_wrapper


def is_stock(env: Any) -> bool:
    """Whether `env` is one of mpe2's own, where observing has no effect and all end together."""
    kind, base = type(env), "mpe2._mpe_utils.simple_env"
    return (
        kind.__module__.startswith("mpe2.")
        and type(env.scenario).__module__.startswith("mpe2.")
        and all(getattr(kind, name).__module__ == base for name in ("step", "observe", "state"))
    )


class Simultaneous(aec_to_parallel_wrapper):
    """PettingZoo's own wrapper observes twice in a step, and `state` would do so a third time."""

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self._observations, infos = super().reset(seed, options)
        return self._observations, infos

    def step(self, actions: Any) -> Any:
        env = self.aec_env
        for agent in env.agents:
            env.step(actions[agent])
        self._observations = {agent: env.observe(agent) for agent in env.agents}
        self.agents = [a for a in env.agents if not (env.terminations[a] or env.truncations[a])]
        return self._observations, env.rewards, env.terminations, env.truncations, env.infos

    def state(self) -> Any:
        return np.concatenate(list(self._observations.values()), axis=None)

"""Tasks for the score table that no suite has under an id."""

from __future__ import annotations

from typing import Any

import gymnasium
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation


def cartpole_without_velocities() -> gymnasium.Env[Any, Any]:
    """Only the cart's position and the pole's angle, so that balancing needs memory."""
    env = gymnasium.make("CartPole-v1", disable_env_checker=True)
    full: Any = env.observation_space
    return TransformObservation(env, lambda state: state[::2], Box(full.low[::2], full.high[::2]))

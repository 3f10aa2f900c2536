"""Pendulum as a picture, and as equations that a planner can use."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation
from torch import Tensor


def from_pixels(side: int = 32) -> gymnasium.Env[Any, Any]:
    """A grey picture of the rod, which does not show its speed."""
    y, x = np.mgrid[1 : -1 : side * 1j, -1 : 1 : side * 1j]

    def draw(state: Any) -> Any:
        cos, sin, _ = state
        along = np.clip(y * cos - x * sin, 0, 0.8)
        distance = np.hypot(y - along * cos, x + along * sin)
        return (255 * np.clip(2 - 12 * distance, 0, 1)).astype(np.uint8)[..., None]

    env = gymnasium.make("Pendulum-v1", disable_env_checker=True)
    return TransformObservation(env, draw, Box(0, 255, (side, side, 1), np.uint8))


def dynamics(observation: Tensor, torque: Tensor) -> Tensor:
    cos, sin, speed = observation.unbind(-1)
    speed = (speed + 0.05 * (15 * sin + 3 * torque[:, 0])).clamp(-8, 8)
    angle = torch.atan2(sin, cos) + 0.05 * speed
    return torch.stack([angle.cos(), angle.sin(), speed], -1)


def reward(observation: Tensor, torque: Tensor) -> Tensor:
    cos, sin, speed = observation.unbind(-1)
    return -(torch.atan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * torque[:, 0] ** 2)

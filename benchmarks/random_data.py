"""The dataset on which offline recipes are timed: random numbers in HalfCheetah's shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

FILE, ROWS, EPISODE_STEPS = "data.npz", 200_000, 1_000


def arrays() -> dict[str, Any]:
    random = np.random.default_rng(0)
    seen = random.standard_normal((ROWS // EPISODE_STEPS, EPISODE_STEPS + 1, 17), np.float32)
    return {
        "observations": seen[:, :-1].reshape(ROWS, -1),
        "next_observations": seen[:, 1:].reshape(ROWS, -1),
        "actions": random.uniform(-1, 1, (ROWS, 6)).astype(np.float32),
        "rewards": random.standard_normal(ROWS, np.float32),
        "terminals": np.zeros(ROWS, bool),
        "timeouts": np.arange(1, ROWS + 1) % EPISODE_STEPS == 0,
    }

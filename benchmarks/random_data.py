"""The datasets on which offline recipes are timed: random numbers in an env's shapes."""

from __future__ import annotations

from typing import Any

import numpy as np

FILE, ROWS, EPISODE_STEPS = "data.npz", 200_000, 1_000


def arrays(observations: Any, actions: Any) -> dict[str, Any]:
    """For these Gymnasium spaces."""
    random, shape = np.random.default_rng(0), (ROWS // EPISODE_STEPS, EPISODE_STEPS + 1)
    seen = random.standard_normal((*shape, *observations.shape), np.float32)
    done: Any
    if actions.shape:
        done = random.uniform(actions.low, actions.high, (ROWS, *actions.shape)).astype(np.float32)
    else:
        done = random.integers(actions.n, size=ROWS)
    return {
        "observations": seen[:, :-1].reshape(ROWS, -1),
        "next_observations": seen[:, 1:].reshape(ROWS, -1),
        "actions": done,
        "rewards": random.standard_normal(ROWS, np.float32),
        "terminals": np.zeros(ROWS, bool),
        "timeouts": np.arange(1, ROWS + 1) % EPISODE_STEPS == 0,
    }

"""RL Zoo's tuned settings (DLR-RM/rl-baselines3-zoo): algorithm, copies, frames and arguments."""

from __future__ import annotations

from typing import Any

ZOO: dict[str, tuple[str, int, int, dict[str, Any]]] = {
    "CartPole-v1": (
        "PPO",
        8,
        100_000,
        {
            "n_steps": 32,
            "batch_size": 256,
            "n_epochs": 20,
            "gamma": 0.98,
            "gae_lambda": 0.8,
            "learning_rate": lambda remaining: 1e-3 * remaining,
            "clip_range": lambda remaining: 0.2 * remaining,
        },
    ),
    "LunarLander-v3": (
        "PPO",
        16,
        1_000_000,
        {
            "n_steps": 1024,
            "batch_size": 64,
            "n_epochs": 4,
            "gamma": 0.999,
            "gae_lambda": 0.98,
            "ent_coef": 0.01,
        },
    ),
    "Pendulum-v1": ("SAC", 1, 20_000, {"learning_rate": 1e-3}),
}

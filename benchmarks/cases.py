"""The work that speed.py times, and the goal for each piece of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

ALL_PEERS = ("sb3", "sbx", "torchrl")
CHEETAH, CARTPOLE = "env.id=HalfCheetah-v5", "env.id=CartPole-v1"


@dataclass(frozen=True)
class Case:
    """`preset=sb3` of a recipe. The peers take their settings from its composed config."""

    recipe: str
    overrides: tuple[str, ...]
    goal: float
    """Our frames per second over the fastest peer's."""
    peers: tuple[str, ...] = ALL_PEERS
    floor_goal: float | None = None
    """The goal is also met within this multiple of the time that the matrix products take."""
    frames: int = 10_000_000
    """The length of the run, which the clock cuts short."""
    untimed_frames: int = 0


CASES = {
    "ppo-cheetah": Case("ppo", (CHEETAH,), 3),
    "ppo-cartpole": Case("ppo", (CARTPOLE, "env.num_envs=8"), 2, ("sb3", "sbx")),
    "sac": Case("sac", (CHEETAH,), 1.5),
    # Timed once exploration has reached its final rate and the target network has been copied.
    "dqn": Case("dqn", (CARTPOLE,), 3, frames=100_000, untimed_frames=10_400),
    "a2c": Case("a2c", (CARTPOLE,), 3, ("sb3",), untimed_frames=500),
    "td3": Case("td3", (CHEETAH,), 1.5, floor_goal=1.3),
    "tqc": Case("tqc", (CHEETAH,), 1.5, floor_goal=1.3),
    "droq": Case("droq", (CHEETAH,), 1.5, ("sbx",), floor_goal=1.3),
    "crossq": Case("crossq", (CHEETAH,), 1.5, floor_goal=1.3),
}


def is_off_policy(cfg: dict[str, Any]) -> bool:
    return "updates_per_frame" in cfg


def timing(case: Case, cfg: dict[str, Any]) -> tuple[int, int]:
    """The frames to leave untimed, and the period after which the pattern of updates repeats."""
    period = cfg["env"]["num_envs"] * cfg["rollout_steps"]
    untimed = 2 * period  # JAX compiles again when it first sees updated parameters.
    if is_off_policy(cfg):
        delay = cfg.get("policy_delay", 1)
        period *= delay // math.gcd(delay, round(period * cfg["updates_per_frame"]))
        untimed = cfg["warmup_frames"] + 8 * period
    return math.ceil(max(untimed, case.untimed_frames) / period) * period, period

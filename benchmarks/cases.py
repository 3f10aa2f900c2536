"""The work that speed.py times, and the goal for each piece of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import team_settings as team
from random_data import FILE

ALL_PEERS = ("sb3", "sbx", "torchrl")
BENCHMARL = ("benchmarl", "benchmarl_parallel")
CHEETAH, CARTPOLE = "env.id=HalfCheetah-v5", "env.id=CartPole-v1"


@dataclass(frozen=True)
class Case:
    """A recipe's settings. The peers take their settings from its composed config."""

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
    preset: str | None = "sb3"
    note: str = ""
    interface: str = "command line"
    """Or `python`, for `tx.train`."""


def _team(
    recipe: str, overrides: tuple[str, ...], goal: float, peers: tuple[str, ...], note: str
) -> Case:
    return Case(recipe, overrides, goal, peers, preset=None, note=note)


def _offline(recipe: str, *overrides: str) -> Case:
    overrides = (CHEETAH, f"dataset.id={FILE}", "normalize.observations=false", *overrides)
    note = "A frame is one update, on a dataset of random numbers."
    return Case(recipe, overrides, 2, ("d3rlpy", "torchrl"), 1.3, preset="mujoco", note=note)


# The script plays one episode in each copy and round. Its last minibatch of an epoch may be
# short and ours never is, so only a multiple of 4,096 frames gives both the same work.
_SHORT_SCRIPT = ("env.num_envs=64", "rollout_steps=64", "env.max_steps=64")
_SCRIPT_NOTE = (
    "The script's settings, with a round of 64 copies × 64 steps in place of 600 × 100. "
    "Every frame is still in 45 minibatches of 4,096."
)
_ON_POLICY_NOTE = "BenchMARL's defaults, with a round of 1,200 frames in place of 6,000."
_OFF_POLICY_NOTE = (
    "BenchMARL's defaults, with a round of 600 frames and 100 updates in place of 6,000 and 1,000."
)
_AS_RLLIB = ("model.hidden=[256,256]", "rollout_steps=50", "env.num_envs=10")
_MAPPO = (*team.BENCHMARL_MAPPO, "rollout_steps=120")
_QMIX = (*team.BENCHMARL_QMIX, "rollout_steps=60")
_MASAC = (*team.BENCHMARL_MASAC, "rollout_steps=60")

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
    # RLlib's defaults, with five copies for each of its two env runners.
    "impala": Case("impala", (CARTPOLE, *_AS_RLLIB), 2, ("rllib",), preset=None),
    "iql": _offline("iql"),
    "td3_bc": _offline("td3_bc"),
    "cql": _offline("cql", "loss.with_lagrange=true"),  # TorchRL's script needs it.
    "mappo-balance": _team(
        "mappo",
        (*team.BALANCE, *team.SCRIPT_MAPPO, *_SHORT_SCRIPT),
        1.5,
        ("torchrl",),
        _SCRIPT_NOTE,
    ),
    "mappo-spread": _team("mappo", (*team.SPREAD, *_MAPPO), 3, BENCHMARL, _ON_POLICY_NOTE),
    "qmix-spread": _team("qmix", (*team.SPREAD, *_QMIX), 3, BENCHMARL, _OFF_POLICY_NOTE),
    "masac-spread": _team("masac", (*team.SPREAD, *_MASAC), 3, BENCHMARL, _OFF_POLICY_NOTE),
    # VMAS is batched already, so BenchMARL has no parallel collection for it.
    "qmix-balance": _team("qmix", (*team.BALANCE, *_QMIX), 3, ("benchmarl",), _OFF_POLICY_NOTE),
    "masac-balance": _team("masac", (*team.BALANCE, *_MASAC), 3, ("benchmarl",), _OFF_POLICY_NOTE),
}


def is_off_policy(cfg: dict[str, Any]) -> bool:
    return "updates_per_frame" in cfg


def is_offline(cfg: dict[str, Any]) -> bool:
    return "dataset" in cfg and "rollout_steps" not in cfg


def is_multi_agent(cfg: dict[str, Any]) -> bool:
    return cfg["env"]["suite"] in ("vmas", "pettingzoo")


def frames_per_round(cfg: dict[str, Any]) -> int:
    return 1 if is_offline(cfg) else cfg["env"]["num_envs"] * cfg["rollout_steps"]


def timing(case: Case, cfg: dict[str, Any]) -> tuple[int, int]:
    """The frames to leave untimed, and the period after which the pattern of updates repeats."""
    if not case.peers:  # Our own clock waits until every graph is built.
        return case.untimed_frames, 0
    if is_offline(cfg):
        return 4 * cfg.get("policy_delay", 1), cfg.get("policy_delay", 1)
    period = frames_per_round(cfg)
    untimed = 2 * period  # JAX compiles again when it first sees updated parameters.
    if is_multi_agent(cfg):  # Rounds are long, and the first one does all that happens once.
        untimed = cfg.get("warmup_frames", 0) + period
    elif is_off_policy(cfg):
        delay = cfg.get("policy_delay", 1)
        period *= delay // math.gcd(delay, round(period * cfg["updates_per_frame"]))
        untimed = cfg["warmup_frames"] + 8 * period
    return math.ceil(max(untimed, case.untimed_frames) / period) * period, period

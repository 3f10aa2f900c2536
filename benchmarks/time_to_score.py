"""Time the way to a score, with each side on its own tuned settings, on Linux.

The time includes building the env and compiling from an empty cache, and leaves out imports.
Single agents are judged by deterministic episodes, during which the clock stands. Teams are
judged by their training returns. Everything runs on the CPU.
"""

from __future__ import annotations

import argparse
import dataclasses
import math
import sys
import tempfile
from statistics import median
from typing import Any, NamedTuple

from processes import CORES, launch, make_job, require
from report import NAMES, RaceTimes, markdown
from team_settings import BALANCE, SCRIPT_MAPPO

from torchrl_ext.errors import exit_on_mistake

GOAL = 0.5
_RETUNED = ("optim.lr=5e-4", "epochs=4", "env.num_envs=200", "batch_size=1000", "frames=30000000")


class Task(NamedTuple):
    recipe: str
    score: float
    ours: tuple[str, ...]
    peers: tuple[tuple[str, int], ...]
    """Each with its threads. SBX and SB3 take RL Zoo's settings."""
    peer_overrides: tuple[str, ...] = ()


def _judged(env: str, every: int, *overrides: str) -> tuple[str, ...]:
    return (*overrides, f"env.id={env}", f"eval.every={every}", "eval.episodes=32")


_ALL = len(CORES)
TASKS = {
    "CartPole": Task(
        "ppo", 475, _judged("CartPole-v1", 1_024), (("sb3", 1), ("sbx", 1), ("sbx", _ALL))
    ),
    # In steady work on small networks, both are faster on one core.
    "LunarLander": Task(
        "ppo",
        200,
        _judged("LunarLander-v3", 32_768, "preset=lunar_lander"),
        (("sbx", 1), ("sb3", 1)),
    ),
    "Pendulum": Task(
        "sac", -200, _judged("Pendulum-v1", 500, "preset=pendulum"), (("sbx", _ALL), ("sb3", _ALL))
    ),
    # The script is retuned, since its own settings take far longer.
    "balance": Task(
        "mappo",
        25,
        ("preset=vmas", *BALANCE),
        (("torchrl", _ALL),),
        ("~preset", *BALANCE, *SCRIPT_MAPPO, *_RETUNED),
    ),
}


def run(
    task: Task, side: str, threads: int, seed: int, cap: float, more: list[str]
) -> dict[str, Any]:
    own = (*task.ours, *more) if side == "ours" else task.peer_overrides or task.ours
    with exit_on_mistake():
        job = make_job(task.recipe, [*own, f"seed={seed}", "device=cpu"], cap)
    job = dataclasses.replace(job, question="race", score=task.score, interface="python")
    with tempfile.TemporaryDirectory() as cache:
        # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
        cold = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
        figures = launch(side, job, threads, cold)
    print(f"  {NAMES[side]}, seed {seed}: {describe(figures)}", file=sys.stderr)
    return figures


def seconds_of(figures: dict[str, Any]) -> float:
    return figures["curve"][-1]["seconds"] if figures["reached"] else math.inf


def describe(figures: dict[str, Any]) -> str:
    if figures["reached"]:
        return "{seconds:.1f} s, {frames:,} frames".format(**figures["curve"][-1])
    returns = [point["return"] for point in figures["curve"]]
    return f"stopped at best {max(returns):.0f}" if returns else "stopped"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS))
    add("--sides", nargs="+", choices=list(NAMES), default=list(NAMES))
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add("--cap", type=float, default=200, help="the seconds after which a seed is given up")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more overrides of our side")
    args = parser.parse_args()
    if args.cap <= 0:
        parser.error("--cap must be above 0.")
    require(
        {side for name in args.tasks for side, _ in TASKS[name].peers} & set(args.sides), parser
    )
    return args


def report(name: str, task: Task, args: argparse.Namespace) -> None:
    rows, times, cap = [], {}, args.cap
    for side, threads in (each for each in (("ours", 0), *task.peers) if each[0] in args.sides):
        done = [run(task, side, threads, seed, cap, args.set) for seed in args.seeds]
        label = f"{NAMES[side]}, threads={threads}" if threads else side
        times[label] = [seconds_of(figures) for figures in done]
        middle = median(times[label])
        shown = f"{middle:.1f} s" if middle < math.inf else f"not within {cap:.1f} s"
        rows.append([label, *map(describe, done), shown])
        if side != "ours":  # Only the faster peer counts.
            cap = min(cap, middle)
    print(f"## {name}, to a return of {task.score:g}\n")
    print(markdown(["Side", *(f"Seed {seed}" for seed in args.seeds), "Median"], rows))
    ours = times.pop("ours", None)
    if ours and times:
        verdict = RaceTimes(ours, min(times.values(), key=median), args.cap, GOAL).verdict
        print(f"\nThe goal of {GOAL:g}× is {verdict}.\n", flush=True)


def main() -> None:
    args = parse_arguments()
    for name in args.tasks:
        report(name, TASKS[name], args)


if __name__ == "__main__":
    main()

"""Train SAC and TD3 on HalfCheetah beside Stable-Baselines3, with its default settings.

A score is the final deterministic evaluation. Ours is worse if its mean lies more than two
standard errors of the difference below the peer's.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import math
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import mean, variance

from processes import launch, make_job, require
from report import NAMES, markdown

RECIPES, SIDES = ("sac", "td3"), ("ours", "sb3")
SETTINGS = ("preset=sb3", "env.id=HalfCheetah-v5", "eval.episodes=10", "threads=1", "device=cpu")


def score(recipe: str, side: str, seed: int, frames: int) -> float:
    job = make_job(recipe, [*SETTINGS, f"frames={frames}", f"seed={seed}"], 0)
    figures = launch(side, dataclasses.replace(job, question="score"), 1, {})
    print(f"  {recipe}, {NAMES[side]}, seed {seed}: {figures['eval_return']:.0f}", file=sys.stderr)
    return figures["eval_return"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--frames", type=int, default=30_000)
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    args = parser.parse_args()
    if len(args.seeds) < 2:
        parser.error("A comparison needs at least two --seeds.")
    require(SIDES, parser)
    runs = list(itertools.product(RECIPES, SIDES, args.seeds))
    with ThreadPoolExecutor(args.jobs) as pool:
        scores = {
            (recipe, side, seed): pool.submit(score, recipe, side, seed, args.frames)
            for recipe, side, seed in runs
        }
    rows, any_worse = [], False
    for recipe in RECIPES:
        ours, peer = (
            [scores[recipe, side, seed].result() for seed in args.seeds] for side in SIDES
        )
        lead, error = (
            mean(ours) - mean(peer),
            math.sqrt((variance(ours) + variance(peer)) / len(ours)),
        )
        any_worse |= lead < -2 * error
        for side, own, last in zip(
            SIDES, (ours, peer), (f"{lead:+,.0f} ± {error:,.0f}", ""), strict=True
        ):
            rows.append([recipe, NAMES[side], *(f"{s:,.0f}" for s in (*own, mean(own))), last])
    print(markdown(["Recipe", "Side", *(f"Seed {s}" for s in args.seeds), "Mean", "Lead"], rows))
    sys.exit(any_worse)


if __name__ == "__main__":
    main()

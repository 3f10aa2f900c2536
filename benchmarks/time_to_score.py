"""Time MAPPO to a training return on VMAS balance, beside TorchRL's example script, on Linux.

Ours runs `preset=vmas` as it is. The script is retuned, since its own settings take far
longer. The time includes building the env and compiling from an empty cache, and leaves
out imports. The sides take turns, on the CPU.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from processes import CORES, launch, make_job, require
from report import NAMES, Race, markdown
from team_settings import BALANCE, SCRIPT_MAPPO

from torchrl_ext.errors import exit_on_mistake

GOAL = 0.5
_RETUNED = ("optim.lr=5e-4", "epochs=4", "env.num_envs=200", "batch_size=1000", "frames=30000000")
SETTINGS = {
    "ours": ("preset=vmas", *BALANCE),
    "torchrl": ("~preset", *BALANCE, *SCRIPT_MAPPO, *_RETUNED),
}


def run(side: str, seed: int, args: argparse.Namespace) -> dict[str, Any]:
    overrides = [*SETTINGS[side], f"seed={seed}", "device=cpu", *args.set * (side == "ours")]
    with exit_on_mistake():
        job = dataclasses.replace(
            make_job("mappo", overrides, args.cap), question="race", score=args.score
        )
    with tempfile.TemporaryDirectory() as cache:
        # Inductor keeps its precompiled headers in the temporary folder, wherever its cache is.
        cold = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), cache)
        figures = launch(side, job, args.threads, cold)
    print(f"  {NAMES[side]}, seed {seed}: {describe(figures)}", file=sys.stderr)
    return figures


def seconds_of(figures: dict[str, Any]) -> float:
    return figures["curve"][-1]["seconds"] if figures["reached"] else math.inf


def describe(figures: dict[str, Any]) -> str:
    if figures["reached"]:
        return "{seconds:.1f} s, {frames:,} frames".format(**figures["curve"][-1])
    returns = [point["return"] for point in figures["curve"]]
    return f"never (at best {max(returns):.1f})" if returns else "never"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--sides", nargs="+", choices=list(SETTINGS), default=list(SETTINGS))
    add("--seeds", nargs="+", type=int, default=[0, 1, 2])
    add("--score", type=float, default=25)
    add("--cap", type=float, default=200, help="the seconds after which a seed is given up")
    add("--threads", type=int, default=len(CORES), help="for the script")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more overrides of our side")
    add("--quick", action="store_true", help="only check that everything runs, without compiling")
    add("--json", type=Path, help="write every curve to this file")
    args = parser.parse_args()
    if args.quick:
        args.seeds, args.score, args.threads = args.seeds[:1], -1000, 1
        args.set = ["compile=trace", "threads=1", *args.set]
    if min(args.cap, args.threads) <= 0:
        parser.error("--cap and --threads must be above 0.")
    require(args.sides, parser)
    return args


def main() -> None:
    args = parse_arguments()
    runs: dict[str, list[dict[str, Any]]] = {side: [] for side in args.sides}
    for seed in args.seeds:
        for side, done in runs.items():
            done.append(run(side, seed, args) | {"seed": seed})
            if args.json:
                args.json.write_text(json.dumps(runs, indent=2) + "\n")
    times = {side: [seconds_of(figures) for figures in done] for side, done in runs.items()}
    rows = []
    for side, done in runs.items():
        middle = median(times[side])
        rows.append(
            [NAMES[side], *map(describe, done), f"{middle:.1f} s" if middle < math.inf else "never"]
        )
    print(f"Time to a mean training return of {args.score:g}, capped at {args.cap:g} s.\n")
    print(markdown(["Side", *(f"Seed {seed}" for seed in args.seeds), "Median"], rows))
    if times.keys() == SETTINGS.keys():
        race = Race(times["ours"], times["torchrl"], args.cap, GOAL)
        print(f"\nThe goal of {GOAL:g}× is {race.verdict}.")
    if args.quick:
        print("\nThese are --quick figures: any return counts, and ours is not compiled.")


if __name__ == "__main__":
    main()

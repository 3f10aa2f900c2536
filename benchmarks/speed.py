"""Time this project beside Stable-Baselines3, SBX, BenchMARL, d3rlpy, RLlib and TorchRL's scripts.

Every measurement is one process with the machine to itself. The sides take turns, so that a
change in the machine's speed reaches them all. Start-up runs from the launch of the process to
the end of its first round of updates. The peers always run on the CPU.
It needs Linux.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from cases import CASES, Case, timing
from clock import Job
from processes import CORES, launch, make_job, require
from report import NAMES, Comparison, Measurement, details, summary

from torchrl_ext.errors import exit_on_mistake


def plan(case: Case, args: argparse.Namespace) -> Job:
    preset = [f"preset={case.preset}"] if case.preset else ["~preset"] * (case.recipe == "mappo")
    overrides = [*preset, "compile=trace" if args.quick else "compile=true", *case.overrides]
    overrides += [f"frames={case.frames}", f"device={args.device}"]
    job = make_job(case.recipe, [*overrides, *args.set], args.seconds)
    untimed, period = timing(
        dataclasses.replace(case, untimed_frames=0) if args.quick else case, job.cfg
    )
    return dataclasses.replace(job, untimed_frames=untimed, period=period, interface=case.interface)


def measure(side: str, job: Job, threads: int | None, variables: dict[str, str]) -> Measurement:
    figures = launch(side, job, threads, variables)
    figures.setdefault("threads", threads)
    run = Measurement(**figures)
    print(f"  {NAMES[side]}, threads={run.threads}: {run.speed:,.1f} frames/s", file=sys.stderr)
    return run


def compare(case: Case, job: Job, args: argparse.Namespace) -> Comparison:
    sides = ["ours", *case.peers]
    runs: dict[str, list[Measurement]] = {side: [] for side in sides if side in args.sides}
    with tempfile.TemporaryDirectory() as cache:
        variables = {"TORCHINDUCTOR_CACHE_DIR": cache} if args.cold else {}
        for _ in range(args.repeats):
            for side, done in runs.items():
                counts = [None] if side == "ours" else [done[0].threads] if done else args.threads
                tried = [measure(side, job, count, variables) for count in counts]
                done.append(max(tried, key=lambda run: run.speed))
    return Comparison(runs, case.goal, case.floor_goal)


def as_json(comparison: Comparison) -> dict[str, Any]:
    return dataclasses.asdict(comparison) | {
        "frames_per_second": {side: comparison.speed(side) for side in comparison.sides},
        "ratio": comparison.ratio(comparison.fastest_peer),
        "over_floor": comparison.over_floor,
        "verdict": comparison.verdict,
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    add("--sides", nargs="+", choices=list(NAMES), default=list(NAMES))
    add("--repeats", type=int, default=3)
    add("--seconds", type=float, default=4, help="the least time that a measurement covers")
    add("--threads", nargs="+", type=int, default=sorted({1, len(CORES)}), help="to try for peers")
    add("--device", default="cpu", help="for our side")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more overrides of our config")
    add("--cold", action="store_true", help="start each case with an empty compile cache")
    add("--quick", action="store_true", help="only check that everything runs, without compiling")
    add("--json", type=Path, help="write every measurement to this file")
    args = parser.parse_args()
    if args.quick:
        args.repeats, args.seconds, args.threads = 1, 0.2, [1]
        args.set = ["threads=1", *args.set]
    if min(args.repeats, *args.threads) < 1:
        parser.error("--repeats and --threads must be at least 1.")
    require({side for name in args.cases for side in CASES[name].peers} & set(args.sides), parser)
    return args


def main() -> None:
    args = parse_arguments()
    with exit_on_mistake():
        jobs = {name: plan(CASES[name], args) for name in args.cases}
    comparisons: dict[str, Comparison] = {}
    failed = False
    for name, job in jobs.items():
        print(f"## {name}: {job.recipe} {' '.join(CASES[name].overrides)}\n", flush=True)
        if CASES[name].note:
            print(CASES[name].note, end="\n\n", flush=True)
        try:
            comparison = compare(CASES[name], job, args)
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            failed = True
            continue
        if comparison.sides:
            comparisons[name] = comparison
            failed |= not comparison.updates_agree
            print(details(comparison), end="\n\n", flush=True)
        if args.json:
            results = {name: as_json(each) for name, each in comparisons.items()}
            args.json.write_text(json.dumps(results, indent=2) + "\n")
    print(f"## Summary\n\n{summary(comparisons)}")
    if args.quick:
        print("\nThese are --quick figures: too short to trust, and ours is not compiled.")
    sys.exit(failed)


if __name__ == "__main__":
    main()

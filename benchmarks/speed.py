"""Time this project beside Stable-Baselines3, SBX and TorchRL's example scripts, on Linux.

Every measurement is one process with the machine to itself. The sides take turns, so that a
change in the machine's speed reaches them all. Start-up runs from the launch of the process to
the end of its first round of updates. The peers and the floor always run on the CPU.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from cases import CASES, Case, is_off_policy, timing
from clock import Job
from omegaconf import OmegaConf
from report import NAMES, Comparison, Measurement, details, summary

from torchrl_ext.config import compose
from torchrl_ext.errors import exit_on_mistake

HERE = Path(__file__).resolve().parent
PEERS_PYTHON = HERE.parent / ".venv-peers/bin/python"
CORES = sorted(os.sched_getaffinity(0))


def plan(case: Case, args: argparse.Namespace) -> Job:
    overrides = ["preset=sb3", *case.overrides, f"frames={case.frames}", f"device={args.device}"]
    overrides += ["eval.every=0", "checkpoint.every=0", "log_every=0", "progress=false", "out=run"]
    overrides += ["compile=trace" if args.quick else "compile=true", *args.set]
    cfg: Any = OmegaConf.to_container(compose(case.recipe, *overrides), resolve=True)
    untimed, period = timing(
        dataclasses.replace(case, untimed_frames=0) if args.quick else case, cfg
    )
    return Job(case.recipe, overrides, cfg, untimed, period, args.seconds, launched=0)


def measure(side: str, job: Job, threads: int | None, variables: dict[str, str]) -> Measurement:
    """With `threads=None`, the side picks its own count."""
    python = sys.executable if side in ("ours", "floor") else PEERS_PYTHON
    variables = os.environ | variables
    if side != "ours":
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        variables |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "TQDM_DISABLE": "1"}
    # XLA has no setting for its thread pool: it takes the cores that the process may use.
    cores = CORES[:threads] if side == "sbx" else CORES
    with tempfile.TemporaryDirectory() as folder:
        job = dataclasses.replace(job, launched=time.time())
        Path(folder, "job.json").write_text(json.dumps(dataclasses.asdict(job)))
        process = subprocess.run(
            [python, HERE / f"side_{side}.py"],
            cwd=folder,
            env=variables,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise ChildProcessError(f"{NAMES[side]} failed on {job.recipe}:\n{process.stderr}")
        figures = json.loads(Path(folder, "figures.json").read_text())
    run = Measurement(**{"threads": threads} | figures)
    print(f"  {NAMES[side]}, threads={run.threads}: {run.speed:,.1f} frames/s", file=sys.stderr)
    return run


def compare(case: Case, job: Job, args: argparse.Namespace) -> Comparison:
    has_floor = is_off_policy(job.cfg) and args.device == "cpu"
    sides = ["ours", *["floor"] * has_floor, *case.peers]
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
    if min(args.repeats, *args.threads) < 1:
        parser.error("--repeats and --threads must be at least 1.")
    if set(args.sides) - {"ours", "floor"} and not PEERS_PYTHON.exists():
        parser.error(f"{PEERS_PYTHON} is missing. `make benchmark` installs the peers there.")
    return args


def main() -> None:
    args = parse_arguments()
    with exit_on_mistake():
        jobs = {name: plan(CASES[name], args) for name in args.cases}
    comparisons: dict[str, Comparison] = {}
    failed = False
    for name, job in jobs.items():
        print(f"## {name}: {job.recipe} {' '.join(CASES[name].overrides)}\n", flush=True)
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

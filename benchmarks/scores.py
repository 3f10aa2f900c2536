"""Train every learning goal on three seeds, and print the scores as a Markdown table.

A score is `eval_return` over 100 episodes at the end of a run. Seconds are those of one thread,
that evaluation included. A finished run is reused and a stopped one resumed as long as its config
is the same, so after a change to the code, delete --out.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

from goals import GOALS
from omegaconf import OmegaConf
from report import markdown

from torchrl_ext.config import compose
from torchrl_ext.config.overrides import quoted
from torchrl_ext.errors import exit_on_mistake

SEEDS = (0, 1, 2)
_SHARED = ("eval.episodes=100", "eval.every=0", "threads=1", "progress=false")

Result = dict[str, Any]


def plan(goal: str, seed: int, args: argparse.Namespace) -> tuple[Path, list[str]]:
    """A run's folder, named by its whole config, and its arguments."""
    recipe, *own = shlex.split(goal)
    overrides = [*_SHARED, *own, *args.overrides, f"seed={seed}"]
    cfg = compose(recipe, *overrides)
    digest = hashlib.sha256(OmegaConf.to_yaml(cfg, resolve=True).encode()).hexdigest()[:8]
    name = re.sub(r"[^\w.-]+", "_", f"{recipe}-{cfg.env.id}-seed{seed}-{digest}")
    return args.out / name, [recipe, *overrides]


def train(folder: Path, arguments: list[str]) -> Result | None:
    """None if the run fails."""
    if not (folder / "result.json").exists():
        if (folder / "config.yaml").exists():
            arguments = [arguments[0], f"resume={quoted(str(folder))}"]
        else:
            arguments = [*arguments, f"out={quoted(str(folder))}"]
        command = [sys.executable, "-m", "torchrl_ext", "train", *arguments]
        path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
        variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": path}
        if subprocess.run(command, env=variables, stdout=sys.stderr).returncode:
            return None
    return json.loads((folder / "result.json").read_text())


def row(goal: str, results: list[Result | None]) -> list[str]:
    scores = [f"{result['eval_return']:.1f}" if result else "failed" for result in results]
    finished = [result for result in results if result]
    if len(finished) < len(results):
        return [f"`{goal}`", *scores, "", str(GOALS[goal]), "", "", "failed"]
    score, frames, seconds = (
        median(result[key] for result in finished) for key in ("eval_return", "frames", "seconds")
    )
    figures = [f"{score:.1f}", str(GOALS[goal]), f"{frames:,.0f}", f"{seconds:.0f}"]
    return [f"`{goal}`", *scores, *figures, "met" if GOALS[goal].is_met(score) else "missed"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for every run, such as device=cuda")
    parser.add_argument("--filter", type=re.compile, default="", help="such as '^sac|CartPole'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    args = parser.parse_args()
    goals = [goal for goal in GOALS if args.filter.search(goal)]
    if not goals:
        parser.error("--filter matches none of these:\n" + "\n".join(GOALS))
    if args.jobs < 1:
        parser.error("--jobs must be at least 1.")

    with exit_on_mistake():
        runs = [plan(goal, seed, args) for goal in goals for seed in SEEDS]
    with ThreadPoolExecutor(args.jobs) as pool:
        results = pool.map(lambda run: train(*run), runs)
        rows = [row(goal, [next(results) for _ in SEEDS]) for goal in goals]
    seeds = [f"Seed {seed}" for seed in SEEDS]
    print(markdown(["Run", *seeds, "Median", "Goal", "Frames", "Seconds", "Verdict"], rows))
    if args.overrides:
        print(f"\nEvery run also had `{' '.join(args.overrides)}`.")
    sys.exit(any(cells[-1] != "met" for cells in rows))


if __name__ == "__main__":
    main()

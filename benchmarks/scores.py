"""Train every learning goal on three seeds, and print the scores as a Markdown table.

A score is the final evaluation, over at least 100 episodes. Seconds are those of one thread,
that evaluation included. A finished run is reused and a stopped one resumed as long as its config
is the same, so after a change to the code, delete --out.
"""

from __future__ import annotations

import argparse
import hashlib
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import curves
from chance import random_returns
from goals import GOALS, Goal
from omegaconf import OmegaConf
from report import markdown

from torchrl_ext import Result, evaluate
from torchrl_ext.config import compose
from torchrl_ext.config.overrides import quoted
from torchrl_ext.config.resume import saved_config
from torchrl_ext.errors import exit_on_mistake

_SHARED = ("eval.every=0", "threads=1", "progress=false")


def plan(run: str, seed: int, args: argparse.Namespace) -> tuple[Path, list[str]]:
    """A run's folder, named by its whole config, and its arguments."""
    recipe, *own = shlex.split(run)
    episodes = max(compose(recipe, *own).eval.episodes, 100)
    overrides = [*_SHARED, f"eval.episodes={episodes}", *own, *args.overrides, f"seed={seed}"]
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
    return Result.read(folder)


def score_of(goal: Goal, result: Result) -> float:
    if goal.against_random:
        return evaluate(result.dir, f"groups.{goal.against_random}.player=random")[goal.metric]
    return result.summary[goal.metric]


def row(goal: Goal, results: list[Result | None]) -> list[str]:
    scores = [score_of(goal, result) if result else None for result in results]
    cells = [f"`{goal.run}`", *("failed" if s is None else f"{s:.4g}" for s in scores)]
    finished = [result for result in results if result]
    if len(finished) < len(results):
        return [*cells, "", str(goal), "", "", "", "failed"]
    score = median(s for s in scores if s is not None)
    chance = random_returns(saved_config(finished[0].dir).env).get(goal.metric)
    return [
        *cells,
        f"{score:.4g}",
        str(goal),
        "" if chance is None else f"{chance:.4g}",
        f"{median(result.frames for result in finished):,.0f}",
        f"{median(result.seconds for result in finished):.0f}",
        "met" if goal.is_met(score) else "missed",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for every run, such as device=cuda")
    parser.add_argument("--filter", type=re.compile, default="", help="such as '^sac|CartPole'")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="runs at a time")
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    parser.add_argument("--curves", type=Path, help="draw the training curves into this image")
    args = parser.parse_args()
    goals = [goal for goal in GOALS if args.filter.search(goal.run)]
    if not goals:
        parser.error("--filter matches none of these:\n" + "\n".join(g.run for g in GOALS))
    if args.jobs < 1:
        parser.error("--jobs must be at least 1.")

    with exit_on_mistake():
        plans = {
            (goal.run, seed): plan(goal.run, seed, args) for goal in goals for seed in args.seeds
        }
    with ThreadPoolExecutor(args.jobs) as pool:
        results = dict(zip(plans, pool.map(lambda each: train(*each), plans.values()), strict=True))
    outcomes = [(goal, [results[goal.run, seed] for seed in args.seeds]) for goal in goals]
    rows = [row(*outcome) for outcome in outcomes]
    header = ["Run", *(f"Seed {seed}" for seed in args.seeds), "Median", "Goal", "Random"]
    print(markdown([*header, "Frames", "Seconds", "Verdict"], rows))
    if args.curves:
        curves.draw(args.curves, [(goal, list(filter(None, each))) for goal, each in outcomes])
    if args.overrides:
        print(f"\nEvery run also had `{' '.join(args.overrides)}`.")
    sys.exit(any(cells[-1] != "met" for cells in rows))


if __name__ == "__main__":
    main()

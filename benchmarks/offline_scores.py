"""Train the offline recipes on their recorded data, and print Markdown tables of the scores.

Every recipe that learns values must beat, on each seed, both `bc`'s best seed and the data's mean
return. The Decision Transformers' returns must rise with the return that is asked of them. Runs
are kept and reused as in scores.py.
"""

from __future__ import annotations

import argparse
import itertools
import sys
from pathlib import Path
from statistics import mean, median

from report import markdown
from scores import plan

from torchrl_ext import Result, evaluate, train
from torchrl_ext.config.resume import saved_config
from torchrl_ext.datasets import load_dataset

TASKS = {
    "Pendulum-v1": (("td3_bc", "iql", "cql"), (-1400, -1000, -600, -100)),
    "CartPole-v1": (("discrete_iql", "discrete_cql"), (20, 100, 250, 500)),
}
TRANSFORMERS = ("decision_transformer", "online_dt")


def results_of(run: str, args: argparse.Namespace) -> list[Result]:
    """In this process, since these runs take little longer than importing torch does."""
    plans = [plan(run, seed, args) for seed in args.seeds]
    for folder, (recipe, *overrides) in plans:
        key = "resume" if (folder / "config.yaml").exists() else "out"
        own = [f"{key}={folder}", *(overrides if key == "out" else ())]
        print(train(recipe, *own), file=sys.stderr)
    return [Result.read(folder) for folder, _ in plans]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for every run, such as device=cuda")
    parser.add_argument("--envs", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/scores"))
    args = parser.parse_args()
    scored, asked = [], []
    for env in args.envs:
        (recipes, targets), bar = TASKS[env], 0.0
        for recipe in ("bc", *recipes):
            results = results_of(f"{recipe} env.id={env} env.num_envs=50", args)
            scores = [result.summary["eval_return"] for result in results]
            if recipe == "bc":
                data = load_dataset(saved_config(results[0].dir).dataset.id).returns.mean()
                scored.append([f"The {env} data", *[""] * len(scores), f"{data:.0f}", "", "", ""])
                bar = max(data, *scores)
            normalized = mean(result.summary["eval_normalized_score"] for result in results)
            figures = [*scores, mean(scores), normalized, median(each.seconds for each in results)]
            verdict = "" if recipe == "bc" else "met" if min(scores) > bar else "missed"
            scored.append([f"`{recipe}`", *(f"{figure:.0f}" for figure in figures), verdict])
        for recipe in TRANSFORMERS:
            run = f"{recipe} env.id={env} env.num_envs=50"
            for seed, result in zip(args.seeds, results_of(run, args), strict=True):
                got = [
                    evaluate(result.dir, f"eval.target_return={t}")["eval_return"] for t in targets
                ]
                rises = all(low < high for low, high in itertools.pairwise(got))
                pairs = ", ".join(f"{t} → {g:.0f}" for t, g in zip(targets, got, strict=True))
                asked.append([f"`{recipe}`", env, str(seed), pairs, "met" if rises else "missed"])
    seeds = [f"Seed {seed}" for seed in args.seeds]
    print(markdown(["Run", *seeds, "Mean", "Normalised", "Seconds", "Verdict"], scored), end="\n\n")
    print(markdown(["Run", "Env", "Seed", "Asked → earned", "Verdict"], asked))
    sys.exit(any(row[-1] == "missed" for row in scored + asked))


if __name__ == "__main__":
    main()

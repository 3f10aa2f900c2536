"""The figures of docs/reactor.md and docs/skills.md. It goes on with the runs that `out` holds."""

import argparse
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

import torchrl_ext as tx

AGENTS = {
    "reactor_pid": "PID",
    "reactor_single": "One learned skill",
    "reactor_selector": "Three skills under a selector",
    "reactor_planner": "Planner and controller",
}


def trained(folder: Path, recipe: str, *overrides: str) -> tx.Result:
    if (folder / "result.json").exists():
        return tx.Result.read(folder)
    place = "resume" if (folder / "config.yaml").exists() else "out"
    return tx.train(recipe, *overrides, "progress=false", f"{place}={folder}")


def reactor(out: Path, seed: int, *overrides: str) -> None:
    print("Goal: the best composed agent beats the PID, with no runaway, within 300 s.")
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    panels = figure.subplots(2, 2, sharex=True, sharey=True)
    for (agent, title), axes in zip(AGENTS.items(), panels.flat, strict=True):
        result = trained(out / f"{agent}-{seed}", "skills", f"agent={agent}", *overrides)
        task = result.summary["scenarios"]["task"]
        error = task["sensors"]["error"]["rms"]
        figures = f"RMS error {error:.3f}, runaway {task['failure_rate']:.0%}"
        print(f"seed {seed}, {title}: {figures}, {result.seconds:.0f} s", flush=True)
        steps = pd.read_csv(result.dir / "scenarios/task.csv").groupby("step")
        low, middle, high = (steps["sensor/Ca"].quantile(share) for share in (0.05, 0.5, 0.95))
        axes.fill_between(low.index, low, high, alpha=0.25, linewidth=0, label="90% of episodes")
        axes.plot(middle, label="median")
        axes.plot(steps["sensor/Cref"].first(), "k--", linewidth=1, label="reference")
        axes.set_title(f"{title}: RMS {error:.2f}", fontsize=11)
    panels[0, 0].legend(frameon=False)
    figure.supxlabel("step")
    figure.supylabel("concentration Ca")
    figure.savefig(out / f"reactor-{seed}.png", dpi=90)


def curriculum(out: Path, seed: int, *overrides: str) -> None:
    for name, more in {"with": (), "without": ("env.curriculum.lessons=[]",)}.items():
        settings = ("preset=car_lessons", "eval.episodes=100", "eval.every=0", *more, *overrides)
        result = trained(out / f"{name}-lessons-{seed}", "ppo", *settings)
        print(f"seed {seed}, {name} lessons: return {result.eval_return:.1f}", flush=True)


def population(out: Path, seed: int, *overrides: str) -> None:
    result = trained(out / f"population-{seed}", "skills", "agent=navigation", *overrides)
    arrived = result.summary["success_rate"]
    print(
        f"seed {seed}: all arrive in {arrived:.0%} of episodes, {result.seconds:.0f} s", flush=True
    )


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (reactor, curriculum, population)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/skill-scores"))
    args = parser.parse_intermixed_args()
    for seed in args.seeds:
        tasks[args.task](args.out, seed, f"seed={seed}", *args.overrides)

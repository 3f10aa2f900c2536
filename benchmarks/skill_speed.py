"""Frames per second of training one skill, beside the plain recipe with the same settings."""

import statistics
import tempfile

import torchrl_ext as tx
from torchrl_ext import skills

COMMON = ("threads=1", "progress=false", "eval.every=0", "checkpoint.every=0", "eval.episodes=1")
UPRIGHT = skills.Maintain("cos", 1) & skills.Minimize("spin", scale=8)
TRACK = skills.Maintain("Ca", "Cref") & skills.Avoid("T", above=400)
PENDULUM, REACTOR = (
    {"cos": 0, "sin": 1, "spin": 2},
    {"T": 0, "Tc": 1, "Ca": 2, "Cref": 3, "Tref": 4},
)
CASES = (
    ("ppo", "Pendulum-v1", 8, 20_480, PENDULUM, UPRIGHT),
    ("ppo", "reactor", 64, 81_920, REACTOR, TRACK),
    ("sac", "Pendulum-v1", 1, 2_000, PENDULUM, UPRIGHT),
)


def speed(result: tx.Result) -> float:
    """The median over the later rows of the log, which leaves out start-up and warm-up."""
    return result.metrics.query(f"frames > {0.6 * result.frames}").frames_per_second.median()


def main() -> None:
    for recipe, env, copies, frames, sensors, goal in CASES:
        settings = (*COMMON, f"env.id={env}", f"env.num_envs={copies}", f"frames={frames}")
        agent, ratios = skills.Agent({"one": skills.Learned(goal, recipe)}, sensors), []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as out:
                plain = speed(tx.train(recipe, *settings, f"out={out}/plain"))
                skills.train(agent, *settings, f"out={out}/agent")
                taught = speed(tx.Result.read(f"{out}/agent/skills/one"))
            ratios.append(taught / plain)
        print(
            f"{recipe} on {env}, {copies} copies: {taught:,.0f} against {plain:,.0f} frames/s. "
            f"Median of three pairs: {statistics.median(ratios):.0%} (goal: 80%)",
            flush=True,
        )


if __name__ == "__main__":
    main()

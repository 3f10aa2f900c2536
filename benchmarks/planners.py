"""The planners' returns on Pendulum: with its equations, or with a dreamer run's model.

python benchmarks/planners.py [RUN]
"""

from __future__ import annotations

import argparse
import time
from typing import Any

import gymnasium
import numpy as np
import pendulum
import torch

import torchrl_ext as tx
from torchrl_ext import planning

GOAL = -200


def episode_return(agent: Any, env: gymnasium.Env[Any, Any], seed: int) -> float:
    (observation, _), total, over = env.reset(seed=seed), 0.0, False
    agent.reset()
    while not over:
        observation, reward, _, over, _ = env.step(agent.act(observation))
        total += float(reward)
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    parser.add_argument("--episodes", type=int, default=10)
    args = parser.parse_args()
    torch.set_num_threads(1)
    env = gymnasium.make("Pendulum-v1")
    agents: dict[str, Any] = {
        type(method).__name__: planning.with_model(env, pendulum.dynamics, pendulum.reward, method)
        for method in (planning.CEM(), planning.MPPI())
    }
    if args.run:
        agents = {"actor": tx.load(args.run), "CEM": planning.load(args.run)}
    for name, agent in agents.items():
        start = time.process_time()
        returns = [episode_return(agent, env, seed) for seed in range(args.episodes)]
        milliseconds = 1000 * (time.process_time() - start) / (200 * args.episodes)
        print(f"{name}: {np.mean(returns):.0f} (goal ≥ {GOAL}), {milliseconds:.1f} ms a step")
        print("  ", *(f"{each:.0f}" for each in returns))


if __name__ == "__main__":
    main()

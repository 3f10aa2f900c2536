"""Frames per second of 64 copies of an env, served on loopback and in this process.

python benchmarks/serving.py [--seconds 2] [ENV ...]
"""

from __future__ import annotations

import argparse
import contextlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import torch

from torchrl_ext.config import compose
from torchrl_ext.data.fast_collector import FastCollector
from torchrl_ext.envs import groups_of, make_env
from torchrl_ext.envs.players import RandomPlayer
from torchrl_ext.models import Policy, StochasticActor

COPIES, REPEATS, GOAL = 64, 5, 0.5

Step = Callable[[], object]


@contextlib.contextmanager
def steps_of(config: dict[str, object]) -> Iterator[dict[str, Step]]:
    """Ways to take one step of all copies, with the resets that follow it."""
    with contextlib.closing(make_env(config, num_envs=COPIES)) as env:
        (group,) = groups_of(env)
        policy = Policy([StochasticActor(group, compose("ppo").model)])
        rounds = iter(FastCollector(env, policy, frames_per_batch=COPIES, return_same_td=True))
        actions = RandomPlayer(group).act(env.episodes.now)
        yield {
            "env alone": lambda: env.episodes.step_and_reset(actions),
            "with PPO's policy": lambda: next(rounds),
        }


def rate(step: Step, seconds: float) -> float:
    step()
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        steps += 1
    return steps * COPIES / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["CartPole-v1", "Pendulum-v1", "LunarLander-v3"])
    parser.add_argument("--seconds", type=float, default=1, help="for each of five measurements")
    args = parser.parse_args()
    torch.set_num_threads(1)
    print(f"{'':36}{'in process':>12}{'served':>10}{'ratio':>8}  (goal: {GOAL} or more)")
    for env_id in args.envs:
        command = [sys.executable, "-m", "torchrl_ext", "serve", env_id]
        served = {"suite": "remote", "id": "http://127.0.0.1:0", "kwargs": {"command": command}}
        with steps_of({"id": env_id}) as here, steps_of({**served}) as there:
            for name in here:
                pairs = [
                    [rate(s[name], args.seconds) for s in (here, there)] for _ in range(REPEATS)
                ]
                local, remote = map(statistics.median, zip(*pairs, strict=True))
                print(f"{f'{env_id}, {name}':36}{local:12,.0f}{remote:10,.0f}{remote / local:8.2f}")


if __name__ == "__main__":
    main()

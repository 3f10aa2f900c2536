"""Time `torchrl-ext report` over 1,000 runs, start-up included.

The runs have a real config and the rows and columns of a default PPO run, with made-up values.
"""

from __future__ import annotations

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from omegaconf import OmegaConf

from torchrl_ext.config import compose

GOAL_SECONDS = 30
SHAPES = ((1, 100, 10), (10, 10, 10), (50, 4, 5))  # tasks, settings, seeds


def write_runs(folder: Path, tasks: int, settings: int, seeds: int) -> None:
    config: Any = OmegaConf.to_container(compose("ppo"))
    random, frames = np.random.default_rng(0), np.arange(1, 101) * 1024
    for task, setting, seed in itertools.product(range(tasks), range(settings), range(seeds)):
        run = folder / f"task={task},setting={setting},seed={seed}"
        run.mkdir(parents=True)
        config["seed"], config["env"]["id"] = seed, f"Task{task}-v0"
        config["optim"]["lr"] = (setting + 1) / 10_000
        (run / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        pace = random.lognormal(np.log(30_000 + 60_000 * setting / settings), 0.3)
        returns = 100 * (task + 1) * (1 - np.exp(-frames / pace) + random.normal(0, 0.03, 100))
        metrics = {
            "frames": frames,
            "seconds": frames / random.normal(5000, 200),
            "episode_return": returns,
            "eval_return": np.where(frames % 10_240 == 0, returns, np.nan),
            **{f"loss_{index}": random.random(100) for index in range(18)},
        }
        pd.DataFrame(metrics).to_csv(run / "metrics.csv", index=False)
        result = {name: float(metrics[name][-1]) for name in ("frames", "seconds", "eval_return")}
        (run / "result.json").write_text(json.dumps(result))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for tasks, settings, seeds in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            write_runs(Path(folder), tasks, settings, seeds)
            started = time.perf_counter()
            command = [sys.executable, "-m", "torchrl_ext", "report", folder]
            subprocess.run(command, check=True, capture_output=True)
            print(
                f"{tasks} tasks × {settings} settings × {seeds} seeds: "
                f"{time.perf_counter() - started:.1f} s (goal: under {GOAL_SECONDS} s)"
            )

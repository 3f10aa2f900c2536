"""Prints the frames a second on which RLlib's IMPALA trains: `side_rllib.py SECONDS LEARNERS`."""

from __future__ import annotations

import os
import runpy
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def frames_per_second(seconds: float, learners: int) -> float:
    from ray.rllib.algorithms.impala import IMPALAConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    model = DefaultModelConfig(fcnet_hiddens=[256, 256], vf_share_layers=False)
    algorithm = (
        IMPALAConfig()
        .environment("CartPole-v1")
        # With no CPU reserved, it starts on any number of cores.
        .env_runners(num_env_runners=2, num_envs_per_env_runner=5, num_cpus_per_env_runner=0)
        .learners(num_learners=learners, num_cpus_per_learner=0)
        .training(train_batch_size_per_learner=500)
        .rl_module(model_config=model)
        .reporting(min_time_s_per_iteration=2)
        .build_algo()
    )

    def trained() -> float:
        figures = algorithm.train().get("learners", {}).get("__all_modules__", {})
        return float(figures.get("num_env_steps_trained_lifetime", 0))

    while not trained():
        pass
    first, began = trained(), time.perf_counter()
    while time.perf_counter() - began < seconds:
        last = trained()
    rate = (last - first) / (time.perf_counter() - began)
    algorithm.stop()
    return rate


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.path.append(str(ROOT))
    # By its path, since the rest of its package needs TorchRL.
    cluster = runpy.run_path(str(ROOT / "torchrl_ext/distributed/cluster.py"))["cluster"]
    with cluster({"address": None}):
        rate = frames_per_second(float(sys.argv[1]), int(sys.argv[2]))
    print(rate)

"""One measurement of RLlib's IMPALA, with its learner in the driver, where it is faster."""

from __future__ import annotations

import runpy
import sys
import time
from pathlib import Path
from typing import Any

from clock import Job, answer

ROOT = Path(__file__).resolve().parents[1]


def measure(job: Job) -> dict[str, Any]:
    from ray.rllib.algorithms.impala import IMPALAConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    cfg, runners = job.cfg, job.cfg["collector"]["workers"]
    copies = cfg["env"]["num_envs"] // runners
    model = DefaultModelConfig(fcnet_hiddens=cfg["model"]["hidden"], vf_share_layers=False)
    algorithm = (
        IMPALAConfig()
        .environment(cfg["env"]["id"])
        # With no CPU reserved, it starts on any number of cores.
        .env_runners(num_env_runners=runners, num_cpus_per_env_runner=0)
        .env_runners(num_envs_per_env_runner=copies, rollout_fragment_length=cfg["rollout_steps"])
        .learners(num_learners=0, num_cpus_per_learner=0)
        .training(train_batch_size_per_learner=job.frames_per_round)
        .rl_module(model_config=model)
        .reporting(min_time_s_per_iteration=1)
        .build_algo()
    )

    def trained() -> float:
        figures = algorithm.train().get("learners", {}).get("__all_modules__", {})
        return float(figures.get("num_env_steps_trained_lifetime", 0))

    while not trained():
        pass
    first, began, startup = trained(), time.perf_counter(), time.time() - job.launched
    last = trained()
    while time.perf_counter() - began < job.seconds:
        last = trained()
    frames, seconds = round(last - first), time.perf_counter() - began
    algorithm.stop()
    return {"frames": frames, "seconds": seconds, "updates": None, "startup": startup}


if __name__ == "__main__":
    sys.path.append(str(ROOT))
    # By its path, since the rest of its package needs TorchRL.
    cluster = runpy.run_path(str(ROOT / "torchrl_ext/distributed/cluster.py"))["cluster"]
    with cluster({"address": None}):
        answer(measure=measure)

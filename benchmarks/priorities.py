"""Time prioritized sampling from a million rows, beside one SAC update of the same batch size."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from statistics import median

import numpy as np
import torch
from omegaconf import DictConfig
from torch import Tensor
from torchrl_ext.sota.sac import sac

import torchrl_ext as tx
from torchrl_ext.data.samplers import PrioritizedSampler
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.training import Run, Update

ROWS, BATCH = 1_000_000, 256


def microseconds(call: Callable[[], object], device: torch.device, calls: int = 200) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        call()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls * 1e6


@tx.recipe("sac")
def measure(cfg: DictConfig, run: Run) -> None:
    storage = TransitionStorage(run.groups, ROWS, 1, device=run.device)
    storage.append({("agent", "is_init"): np.zeros((ROWS, 1, 1), bool)})
    sampler = PrioritizedSampler(ROWS, alpha=0.6, beta=0.4, device=run.device)
    sampler.sync(storage)

    def sample_and_update() -> dict[str, Tensor]:
        rows, info = sampler.sample(storage, BATCH)
        sampler.update_priority(rows, torch.rand(BATCH, device=run.device))
        return info

    learners = [sac(group, cfg) for group in run.groups]
    replay, update = run.replay(learners), Update(learners, run.compiler)
    for _ in run.rounds(replay, update):
        for minibatch in replay:
            update(minibatch)
    calls = (run.compiler.graph(sample_and_update, "priorities"), lambda: update(minibatch))
    calls[0]()
    repeats = [[microseconds(call, run.device) for call in calls] for _ in range(7)]
    sampling, updating = map(median, zip(*repeats, strict=True))
    print(
        f"compile={cfg.compile}: sampling and reprioritizing {sampling:.0f} µs, "
        f"a SAC update {updating:.0f} µs, a share of {sampling / updating:.1%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="such as device=cuda")
    settings = ("preset=sb3", "env.id=HalfCheetah-v5", "frames=110", "progress=false")
    quiet = ("eval.every=0", "eval.max_steps=1", *parser.parse_args().overrides)
    for mode in ("trace", "true"):
        tx.train(measure, *settings, f"compile={mode}", *quiet)

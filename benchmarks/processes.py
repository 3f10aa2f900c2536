"""Runs one side's job as a process of its own, in that side's environment."""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import random_data
from clock import Job
from omegaconf import OmegaConf
from report import NAMES

from torchrl_ext.config import compose

HERE = Path(__file__).resolve().parent
CORES = sorted(os.sched_getaffinity(0))
_QUIET = ("eval.every=0", "checkpoint.every=0", "log_every=0", "progress=false", "out=run")


def make_job(recipe: str, overrides: Iterable[str], seconds: float) -> Job:
    """Of a run that only trains."""
    overrides = [*_QUIET, *overrides]
    cfg: Any = OmegaConf.to_container(compose(recipe, *overrides), resolve=True)
    return Job(recipe, overrides, cfg, seconds)


def python_of(side: str) -> Path:
    if side == "ours":
        return Path(sys.executable)
    own = [name for name in ("benchmarl", "d3rlpy", "rllib") if side.startswith(name)]
    return HERE.parent / f".venv-{own[0] if own else 'peers'}" / "bin/python"


def require(sides: Iterable[str], parser: argparse.ArgumentParser) -> None:
    for python in map(python_of, sides):
        if not python.exists():
            parser.error(f"{python} is missing. `make benchmark` installs the peers there.")


def launch(side: str, job: Job, threads: int | None, variables: dict[str, str]) -> dict[str, Any]:
    """The figures that the side hands back. With `threads=None`, ours picks its own count."""
    variables = os.environ | variables
    if side != "ours":
        variables |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
        variables |= {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "TQDM_DISABLE": "1"}
    # XLA has no setting for its thread pool: it takes the cores that the process may use.
    cores = CORES[:threads] if side == "sbx" else CORES
    with tempfile.TemporaryDirectory() as folder:
        if job.cfg.get("dataset", {}).get("id") == random_data.FILE:
            env = gymnasium.make(job.cfg["env"]["id"])
            data = random_data.arrays(env.observation_space, env.action_space)
            np.savez(Path(folder, random_data.FILE), **data)
        job = dataclasses.replace(job, launched=time.time())
        Path(folder, "job.json").write_text(json.dumps(dataclasses.asdict(job)))
        process = subprocess.run(
            [python_of(side), HERE / f"side_{side}.py"],
            cwd=folder,
            env=variables,
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
            capture_output=True,
            text=True,
        )
        if process.returncode:
            raise ChildProcessError(f"{NAMES[side]} failed on {job.recipe}:\n{process.stderr}")
        return json.loads(Path(folder, "figures.json").read_text())

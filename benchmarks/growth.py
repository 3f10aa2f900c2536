"""Show that time and memory grow no faster than the job, when one side of it grows tenfold.

Each figure is of a whole run of the command, with its evaluations and checkpoints. Seconds leave
out imports, and memory leaves out that of a run that does next to nothing.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from typing import NamedTuple

from report import markdown

from torchrl_ext import Result

_SHARED = "compile=trace threads=1 progress=false eval.episodes=2"
_NOTHING = "ppo env.id=Acrobot-v1 frames=1024"
_NOISE_MIB = 32


class Job(NamedTuple):
    """`run` holds `{n}`, and `{frames}` for so many frames each."""

    run: str
    n: int
    frames_each: int = 1
    memory_growth: int = 10


_FILLING = "env.num_envs=50 rollout_steps=10 updates_per_frame=0.002 model.hidden=[32]"
JOBS = {
    "frames, ppo": Job("ppo env.id=Acrobot-v1 frames={n}", 10_240, memory_growth=1),
    "frames, sac": Job(
        "sac model.hidden=[32,32] batch_size=32 frames={n} warmup_frames=100", 800, memory_growth=1
    ),
    "copies": Job("ppo env.id=Acrobot-v1 env.num_envs={n} frames={frames}", 16, 512),
    "agents": Job(
        "mappo preset=vmas env.id=transport env.kwargs.n_agents={n} frames=6000 model=deepsets", 3
    ),
    "buffer": Job(
        f"dqn env=envpool env.id=CartPole-v1 buffer=prioritized {_FILLING} "
        "buffer.size={n} frames={n}",
        100_000,
    ),
}


def seconds_and_mebibytes(run: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        arguments = [*run.split(), *_SHARED.split(), f"out={folder}"]
        command = [sys.executable, "-m", "torchrl_ext", "train", *arguments]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=2).pid, 0)
        if status:
            sys.exit(f"This run failed: {run}")
        return Result.read(folder).seconds, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    names, rows = parser.parse_args().jobs, []
    _, idle = seconds_and_mebibytes(_NOTHING)
    for name in names:
        run, n, each, growth = JOBS[name]
        (time, memory), (time_10, memory_10) = (
            seconds_and_mebibytes(run.format(n=size, frames=size * each)) for size in (n, 10 * n)
        )
        within = (
            time_10 <= 10 * time and memory_10 - idle <= growth * max(memory - idle, 0) + _NOISE_MIB
        )
        rows.append(
            [
                *(name, f"{n:,} to {10 * n:,}", f"{time:.1f} to {time_10:.1f}"),
                *(f"{time_10 / time:.1f}×", f"{memory - idle:+,.0f} to {memory_10 - idle:+,.0f}"),
                "" if within else "outgrows the job",
            ]
        )
    print(markdown(["Grows", "Size", "Seconds", "Time", f"MiB over {idle:,.0f}", "Misses"], rows))
    sys.exit(any(row[-1] for row in rows))


if __name__ == "__main__":
    main()

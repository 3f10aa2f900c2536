"""Wall time of 16 CartPole PPO runs beside Stable-Baselines3, start-up and compiling included.

Both sides use every core, with one thread a job and processes that serve one job after another.
Ours keeps its default evaluations and checkpoints. SB3 does neither, and only saves at the end.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from processes import CORES, python_of, require

SB3 = """
import multiprocessing, sys

def train(seed):
    from stable_baselines3 import PPO
    model = PPO("MlpPolicy", "CartPole-v1", seed=seed, device="cpu")
    model.learn(int(sys.argv[2])).save(str(seed))

if __name__ == "__main__":
    with multiprocessing.Pool(int(sys.argv[3])) as pool:
        pool.map(train, range(int(sys.argv[1])), chunksize=1)
"""


def seconds(*command: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sb3.py").write_text(SB3)
        variables = os.environ | {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_CACHE_DIR": folder}
        start = time.perf_counter()
        subprocess.run(
            list(map(str, command)), cwd=folder, env=variables, check=True, stdout=sys.stderr
        )
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=16)
    parser.add_argument("--frames", type=int, default=50_000)
    args = parser.parse_args()
    require(["sb3"], parser)
    jobs, tool = len(CORES), (sys.executable, "-m", "torchrl_ext")
    for command in ("--help", "list"):
        print(f"torchrl-ext {command}: {seconds(*tool, command):.2f} s (goal: under 1)")
    peer = seconds(python_of("sb3"), "sb3.py", args.runs, args.frames, jobs)
    print(f"SB3: {peer:.1f} s")
    sweep = (*tool, "train", "ppo", "-m", "preset=sb3", "device=cpu", f"frames={args.frames}")
    for placed in (f"--jobs={jobs}", "hydra/launcher=joblib"):
        ours = seconds(*sweep, f"seed=range({args.runs})", placed)
        print(f"{placed}: {ours:.1f} s, {ours / peer:.2f} of SB3's (goal: 0.5, aim: 0.33)")


if __name__ == "__main__":
    main()

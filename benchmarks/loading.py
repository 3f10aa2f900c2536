"""Time and peak memory to load a million transitions from each format, in a new process.

The transitions have HalfCheetah's shapes. Their size is that of the loaded table. Peak memory is
the growth of the process's resident set, on Linux.
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium.spaces import Box
from report import markdown

from torchrl_ext.datasets import Episode, load_dataset, write_dataset
from torchrl_ext.envs import Group

SECONDS, TIMES_THE_SIZE = 5, 2
FORMATS = ("Minari hdf5", "Minari arrow", "Minari parquet", "D4RL hdf5", "npz", "compressed npz")


def write(kind: str, path: Path, episodes: int, steps: int) -> None:
    random = np.random.default_rng(0)
    seen = random.standard_normal((episodes, steps + 1, 17), np.float32)
    actions = random.random((episodes, steps, 6), np.float32)
    rewards = random.random((episodes, steps), np.float32)
    if kind.startswith("Minari"):
        played = (
            Episode({("observation",): o}, {("action",): a}, r, False)
            for o, a, r in zip(seen, actions, rewards, strict=True)
        )
        group = Group(Box(-np.inf, np.inf, (17,)), Box(-1, 1, (6,)))
        write_dataset(path, played, group, data_format=kind.split()[1])
        return
    arrays = {
        "observations": seen[:, :-1].reshape(-1, 17),
        "next_observations": seen[:, 1:].reshape(-1, 17),
        "actions": actions.reshape(-1, 6),
        "rewards": rewards.ravel(),
        "terminals": np.zeros(rewards.size, bool),
        "timeouts": np.arange(1, rewards.size + 1) % steps == 0,
    }
    if kind == "D4RL hdf5":
        with h5py.File(path, "w") as file:
            for name, array in arrays.items():
                file.create_dataset(name, data=array, compression="gzip")  # as D4RL's are
        return
    with path.open("wb") as archive:
        save: Any = np.savez_compressed
        if kind == "npz":
            save, arrays = (
                np.savez,
                {name: each.astype(np.float64) for name, each in arrays.items()},
            )
        save(archive, **arrays)


def resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) * 1024


def measure(path: Path) -> tuple[float, int, int]:
    for library in ("minari", "pyarrow.dataset", "pandas"):
        importlib.import_module(library)
    before, start = resident("VmRSS"), time.perf_counter()
    dataset = load_dataset(path, memory_map=False)
    seconds = time.perf_counter() - start
    return seconds, resident("VmHWM") - before, sum(c.nbytes for c in dataset.columns.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="in each episode")
    parser.add_argument("--filter", default="", help="such as Minari")
    args = parser.parse_args()
    rows = []
    for kind in (kind for kind in FORMATS if args.filter in kind):
        with tempfile.TemporaryDirectory() as folder:
            write(kind, path := Path(folder, "data"), 1_000_000 // args.steps, args.steps)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                seconds, peak, size = pool.apply(measure, (path,))
        is_met = seconds < SECONDS and peak < TIMES_THE_SIZE * size
        figures = f"{seconds:.2f}", f"{size / 1e6:.0f}", f"{peak / size:.2f}"
        rows.append([kind, *figures, "met" if is_met else "missed"])
    header = ["Format", f"Seconds (< {SECONDS})", "MB", f"Peak ÷ size (< {TIMES_THE_SIZE})"]
    print(markdown([*header, "Verdict"], rows))
    sys.exit(any(row[-1] != "met" for row in rows))


if __name__ == "__main__":
    main()

"""Show that resident memory stays flat over long runs, evaluations and checkpoints included."""

from __future__ import annotations

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil
from report import markdown

_CHEETAH = "preset=sb3 env.id=HalfCheetah-v5 eval.episodes=1"
RUNS = {
    "ppo": (1_000_000, _CHEETAH),
    "sac": (30_000, f"{_CHEETAH} buffer.size=1000"),  # full within the first tenth
}
_SETTLED_TENTH = 2  # The first evaluation and checkpoint lie before it.
_FLAT = 0.02


def logged_frames(run: Path) -> int:
    if not (run / "metrics.csv").exists():
        return 0
    whole_lines = (run / "metrics.csv").read_text().split("\n")[:-1]
    return max((int(row["frames"]) for row in csv.DictReader(whole_lines)), default=0)


def mebibytes_by_tenth(recipe: str, frames: int, overrides: list[str]) -> dict[int, float]:
    """The median resident memory within each tenth of a run."""
    samples: dict[int, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "torchrl_ext", "train", recipe, *overrides]
        with psutil.Popen([*command, f"frames={frames}", f"out={folder}"], stdout=2) as process:
            while process.poll() is None:
                resident = process.memory_info().rss / 2**20
                if 0 < (done := logged_frames(Path(folder))) < frames:
                    samples.setdefault(10 * done // frames, []).append(resident)
                time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
    return {tenth: median(values) for tenth, values in samples.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", help="for every run, such as device=cuda")
    parser.add_argument("--recipes", nargs="+", choices=list(RUNS), default=list(RUNS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the frames of each run")
    args = parser.parse_args()

    rows = []
    for recipe in args.recipes:
        frames, overrides = round(RUNS[recipe][0] * args.scale), RUNS[recipe][1].split()
        memory = mebibytes_by_tenth(recipe, frames, [*overrides, *args.overrides])
        settled = [value for tenth, value in memory.items() if tenth >= _SETTLED_TENTH]
        if len(settled) < 2:
            sys.exit(f"The {recipe} run was too short to watch. Raise --scale.")
        growth = settled[-1] - settled[0]
        cells = [f"{memory[tenth]:,.0f}" if tenth in memory else "" for tenth in range(10)]
        verdict = "flat" if growth <= _FLAT * settled[0] else "grows"
        rows.append([recipe, f"{frames:,}", *cells, f"{growth:+.1f}", verdict])
    tenths = [f"{10 * (tenth + 1)}%" for tenth in range(10)]
    print(f"Resident MiB in each tenth of a run. Flat means growth of {_FLAT:.0%} at most.\n")
    growth_title = f"Growth from {tenths[_SETTLED_TENTH]}"
    print(markdown(["Recipe", "Frames", *tenths, growth_title, "Verdict"], rows))
    sys.exit(any(row[-1] != "flat" for row in rows))


if __name__ == "__main__":
    main()

"""How the bandits' regret grows over a run, on three seeds.

The exponent is log2 of the whole run's regret over its first half's. Linear growth gives 1.
"""

from __future__ import annotations

import math
import sys
import tempfile

from report import markdown

import torchrl_ext as tx

RUNS = ("strategy=linucb", "strategy=epsilon_greedy", "env.id=quadratic")
FRAMES, LARGEST_EXPONENT = 20_000, 0.5


def regrets(run: str, seed: int) -> list[float]:
    """After each quarter."""
    settings = (f"frames={FRAMES}", f"log_every={FRAMES // 4}", "eval.every=0", "progress=false")
    with tempfile.TemporaryDirectory() as folder:
        quiet = (*settings, "checkpoint.every=0", f"seed={seed}", f"out={folder}/run")
        return tx.train("bandit", run, *quiet).metrics["regret"].tolist()


def main() -> None:
    rows, exponents = [], []
    for run in RUNS:
        for seed in range(3):
            quarters = regrets(run, seed)
            exponents.append(math.log2(quarters[3] / quarters[1]))
            figures = (f"{regret:,.0f}" for regret in quarters)
            rows.append([f"`{run}`", str(seed), *figures, f"{exponents[-1]:.2f}"])
    marks = (f"{FRAMES * part // 4:,}" for part in range(1, 5))
    print(markdown(["Run", "Seed", *marks, f"Exponent (< {LARGEST_EXPONENT})"], rows))
    sys.exit(max(exponents) >= LARGEST_EXPONENT)


if __name__ == "__main__":
    main()

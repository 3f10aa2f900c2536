"""What actors and their learner can do. Each measurement takes a minute or two."""

from __future__ import annotations

import argparse
import contextlib
import tempfile
import time
from typing import Any, NamedTuple
from unittest import mock

import gymnasium
import psutil
from clock import Timed
from report import markdown

import torchrl_ext as tx
from torchrl_ext.data import Collection

STEP_SECONDS = 0.01
_QUIET = ("eval.every=0", "checkpoint.every=0", "log_every=0", "progress=false", "frames=1e9")
_NO_UPDATES = "warmup_frames=1e9"
_INTAKE = {
    "`apex`": ("apex",),
    "`r2d2`": ("r2d2",),
    "`impala`": ("impala",),
    "`sac_async`": ("sac_async",),
    "`apex`'s replay alone": ("apex", _NO_UPDATES),
    "The same, on Ray": ("apex", _NO_UPDATES, "collector=ray"),
    "The same, on Pong": ("apex", _NO_UPDATES, "env=atari", "model=cnn", "buffer.size=20000"),
}


class Rates(NamedTuple):
    """Frames for each second: of the clock, of the learner's CPU, and of the actors' CPU."""

    wall: float
    learner: float
    actor: float


@tx.register_env("sleepy")
class Sleepy(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(STEP_SECONDS)
        return super().step(action)


def _clocks() -> list[float]:
    others = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(True))
    return [time.perf_counter(), time.process_time(), others]


def measure(seconds: float, recipe: str, *overrides: str) -> Rates:
    """Of whole rounds, once every actor has delivered and the first updates are made."""
    collect, untimed = Collection.collect, 4 if "env.id=sleepy" in overrides else 40
    delivered: set[int] = set()
    opened: list[float] = []
    rates: list[float] = []

    def timed(collection: Collection) -> Any:
        delivered.update(actor for actor, _ in collection.arrivals)
        everyone = len(delivered) * collection.copies_per_rollout == collection.copies
        if not opened and everyone and collection.frames > untimed * collection.frames_per_round:
            opened.extend([collection.frames, *_clocks()])
        if opened and time.perf_counter() - opened[1] > seconds:
            frames = collection.frames - opened[0]
            rates.extend(frames / (b - a) for a, b in zip(opened[1:], _clocks(), strict=True))
            raise Timed
        return collect(collection)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(Collection, "collect", timed),
        contextlib.suppress(Timed),
    ):
        tx.train(recipe, *_QUIET, "threads=1", "compile=trace", f"out={folder}", *overrides)
    return Rates(*rates)


def scaling(seconds: float) -> None:
    """Frames a second of `impala` on an env that sleeps, with one copy for each actor."""
    rows = []
    for place in ("actors", "ray"):
        task = ("impala", "env.id=sleepy", f"collector={place}")
        one, eight = (
            measure(seconds, *task, f"collector.workers={count}", f"env.num_envs={count}").wall
            for count in (1, 8)
        )
        rows.append([f"`{place}`", f"{one:.1f}", f"{eight:.1f}", f"{eight / one:.2f}×", "7×"])
    print(markdown(["`collector=`", "1 actor", "8 actors", "Ratio", "Goal"], rows))


def intake(seconds: float) -> None:
    """The frames that a core of the learner takes in, and that a core of actors makes."""
    rows = []
    for name, run in _INTAKE.items():
        _, learner, actor = measure(seconds / 2, *run)
        counts = (f"{learner / actor:.2g}", f"{learner * STEP_SECONDS:,.0f}")
        rows.append([name, f"{learner:,.0f}", f"{actor:,.0f}", *counts])
    header = ["Run", "Learner takes", "Actor makes", "Actors per learner", "At 10 ms a step"]
    print(markdown(header, rows))


def main() -> None:
    measurements = {each.__name__: each for each in (scaling, intake)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--seconds", type=float, default=8, help="of each timing")
    args = parser.parse_args()
    measurements[args.measurement](args.seconds)


if __name__ == "__main__":
    main()

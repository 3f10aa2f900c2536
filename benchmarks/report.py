"""From measurements to medians, ratios, verdicts and Markdown."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from statistics import median

NAMES = {
    "ours": "torchrl-ext",
    "sb3": "SB3",
    "sbx": "SBX",
    "d3rlpy": "d3rlpy",
    "torchrl": "TorchRL script",
    "benchmarl": "BenchMARL",
    "benchmarl_parallel": "BenchMARL, parallel",
    "rllib": "RLlib",
}


@dataclass(frozen=True)
class Measurement:
    """`frames`, `seconds` and `updates` are those of the timed window."""

    frames: int
    seconds: float
    updates: int | None
    threads: int
    parameters: int | None = None
    startup: float | None = None
    peak_bytes: int | None = None
    cache: str = ""
    note: str = ""
    floor_seconds: float | None = None
    env_seconds: float = 0
    eager: Sequence[str] = ()
    """The graphs that ran in Python."""

    @property
    def speed(self) -> float:
        return self.frames / self.seconds


@dataclass(frozen=True)
class Comparison:
    """The repeats of every side on one case."""

    sides: Mapping[str, Sequence[Measurement]]
    goal: float
    floor_goal: float | None = None

    def speed(self, side: str) -> float:
        return median(run.speed for run in self.sides[side])

    def ratio(self, side: str) -> float | None:
        """Our median speed over that side's."""
        known = "ours" in self.sides and side in self.sides
        return self.speed("ours") / self.speed(side) if known else None

    @property
    def fastest_peer(self) -> str:
        peers = (side for side in self.sides if side != "ours")
        return max(peers, key=self.speed, default="")

    @property
    def over_floor(self) -> float | None:
        """Our time over that of its arithmetic alone."""
        runs = self.sides.get("ours", ())
        ratios = [run.seconds / run.floor_seconds for run in runs if run.floor_seconds]
        return median(ratios) if ratios else None

    @property
    def updates_agree(self) -> bool:
        runs = (run for repeats in self.sides.values() for run in repeats)
        rates = {Fraction(run.updates, run.frames) for run in runs if run.updates is not None}
        return len(rates) == 1 or not self.fastest_peer

    @property
    def verdict(self) -> str:
        ratio = self.ratio(self.fastest_peer)
        if not self.updates_agree:
            return "void: update counts differ"
        if ratio and ratio >= self.goal:
            return "met"
        if self.floor_goal and self.over_floor and self.over_floor <= self.floor_goal:
            return "met by the floor"
        return "missed" if ratio else "not compared"


@dataclass(frozen=True)
class RaceTimes:
    """Each seed's seconds to a score. A seed that never got there has infinity."""

    ours: Sequence[float]
    peer: Sequence[float]
    cap: float
    goal: float
    """Our median time over the peer's, at most."""

    @property
    def share(self) -> float:
        """An upper bound, if the peer's median lies beyond the cap."""
        return median(self.ours) / median(min(seconds, self.cap) for seconds in self.peer)

    @property
    def verdict(self) -> str:
        if math.isinf(self.share):
            return "missed: ours did not get there"
        is_bound = median(self.peer) > self.cap
        if self.share <= self.goal:
            outcome = "met"
        else:
            outcome = "undecided, so raise the cap" if is_bound else "missed"
        return f"{outcome}: {'at most ' * is_bound}{as_times(self.share)} the peer's time"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    table = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*table, strict=True)]
    table.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in table)


def details(comparison: Comparison) -> str:
    header = ["Side", "Threads", "Frames/s (range)", "Ours ÷ side", "Start-up", "Peak memory"]
    header += ["Updates / frames", "Parameters"]
    table = markdown(header, [_row(comparison, side) for side in comparison.sides])
    notes = [
        f"\n{NAMES[s]}: {runs[0].note}" for s, runs in comparison.sides.items() if runs[0].note
    ]
    return "\n".join([table, *notes])


def summary(comparisons: Mapping[str, Comparison]) -> str:
    header = ["Case", "Frames/s", "Fastest peer", "Ratio", "Time ÷ floor", "Goal", "Verdict"]
    rows = []
    for name, each in comparisons.items():
        peer = each.fastest_peer
        rows.append(
            [
                name,
                as_speed(each.speed("ours")) if "ours" in each.sides else "",
                f"{as_speed(each.speed(peer))} ({NAMES[peer]})" if peer else "",
                as_times(each.ratio(peer)),
                as_times(each.over_floor),
                f"{each.goal:g}×" + (f", or {each.floor_goal:g}× floor" if each.floor_goal else ""),
                each.verdict,
            ]
        )
    return markdown(header, rows)


def _row(comparison: Comparison, side: str) -> list[str]:
    runs = comparison.sides[side]
    speeds = [run.speed for run in runs]
    peaks = [run.peak_bytes for run in runs if run.peak_bytes]
    updates, frames = sum(run.updates or 0 for run in runs), sum(run.frames for run in runs)
    return [
        NAMES[side],
        str(runs[0].threads),
        f"{as_speed(median(speeds))} ({as_speed(min(speeds))} to {as_speed(max(speeds))})",
        "" if side == "ours" else as_times(comparison.ratio(side)),
        _startup(runs),
        f"{max(peaks) / 2**20:,.0f} MiB" if peaks else "",
        f"{updates:,} / {frames:,} = {updates / frames:g}" if updates else "",
        f"{runs[0].parameters:,}" if runs[0].parameters else "",
    ]


def _startup(runs: Sequence[Measurement]) -> str:
    by_cache: dict[str, list[float]] = {}
    for run in runs:
        if run.startup:
            by_cache.setdefault(run.cache, []).append(run.startup)
    return ", ".join(f"{median(s):.1f} s {cache}".strip() for cache, s in sorted(by_cache.items()))


def as_speed(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1}f}"


def as_times(ratio: float | None) -> str:
    return f"{ratio:.2f}×" if ratio else ""

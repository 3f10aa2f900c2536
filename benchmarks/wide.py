"""Time every script, on tasks that nobody tuned for, and list the ratios from worst to best.

Graphs are compiled first, on all cores. Then each measurement has the machine to itself.
It fails if a case is behind its peer, is bound by overhead below the goal, or runs in Python.
A case without a peer is judged only on the last.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import math
import re
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from cases import Case, is_multi_agent
from clock import Job
from processes import CORES, launch, make_job, require
from report import NAMES, as_speed, as_times, markdown
from speed import compare, plan
from wide_cases import CASES, CHORES, GOAL, NEAR_FLOOR, SIZES

from torchrl_ext.errors import exit_on_mistake


class Row(NamedTuple):
    name: str
    ours: str
    peer: str = ""
    ratio: float | None = None
    over_floor: float | None = None
    env_share: float = 0
    fault: str = ""
    note: str = ""

    @property
    def verdict(self) -> str:
        if self.fault or self.ratio is None or self.ratio >= GOAL:
            return self.fault
        needed = self.env_share + (1 / self.over_floor if self.over_floor else 0)
        if self.ratio < 1:
            return "behind"
        return "overhead" if self.over_floor and needed < 1 / NEAR_FLOOR else ""

    def cells(self) -> list[str]:
        times = map(as_times, (self.ratio, self.over_floor))
        share = f"{self.env_share:.0%}" if self.env_share else ""
        return [self.name, self.ours, self.peer, *times, share, self.verdict, self.note]


def peer_threads(case: Case, cfg: dict[str, Any]) -> int:
    """One suits the peers on small networks and on Ray, and all cores otherwise."""
    is_small = cfg["model"]["id"] == "mlp" and max(cfg["model"]["hidden"]) <= 64
    is_small = is_small and not is_multi_agent(cfg)
    return 1 if is_small or "rllib" in case.peers else len(CORES)


def steady_row(name: str, case: Case, job: Job, args: argparse.Namespace) -> Row:
    threads = args.threads or [peer_threads(case, job.cfg)]
    each = compare(case, job, argparse.Namespace(**vars(args) | {"threads": threads}))
    ours, peer = each.sides["ours"][0], each.fastest_peer
    fault = f"{' and '.join(ours.eager)} in Python" if ours.eager and job.cfg["compile"] else ""
    sizes = [runs[0].parameters for runs in each.sides.values()]
    share = (sizes[-1] or 0) / (sizes[0] or 1)
    return Row(
        name,
        as_speed(each.speed("ours")),
        f"{as_speed(each.speed(peer))} ({NAMES[peer]})" if peer else "",
        each.ratio(peer),
        each.over_floor,
        ours.env_seconds / ours.seconds,
        fault if each.updates_agree else "update counts differ",
        f"The peer has {share:.2g}× our weights." if share and abs(share - 1) > 0.05 else "",
    )


def chore_rows(size: str) -> Iterator[Row]:
    """Start-up, evaluation and checkpoints beside SB3, in runs too short to be compiled."""
    threads = 1 if size == "small" else len(CORES)
    chores = dataclasses.replace(make_job("sac", CHORES[size], 0), question="chores")
    short = make_job("sac", ["preset=sb3", SIZES[size].continuous, "frames=2000"], 0)
    figures: list[dict[str, Any]] = [
        launch(side, dataclasses.replace(short, period=1), threads, {})
        | launch(side, chores, threads, {})
        for side in ("ours", "sb3")
    ]
    units = {"startup": (1, "s"), "evaluation": (1e6, "µs a step"), "checkpoint": (1e3, "ms")}
    for chore, (scale, unit) in units.items():
        ours, peer = (side[chore] * scale for side in figures)
        yield Row(f"{chore}, {size}", f"{ours:.3g} {unit}", f"{peer:.3g} (SB3)", peer / ours)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--filter", type=re.compile, default="", help="such as 'small|images|chores'")
    add("--sides", nargs="+", choices=list(NAMES), default=list(NAMES), help="ours always runs")
    add("--repeats", type=int, default=1)
    add("--seconds", type=float, default=1.5, help="the least time that a measurement covers")
    add("--threads", nargs="+", type=int, help="to try for peers")
    add("--device", default="cpu", help="for our side")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="more overrides of our config")
    add("--warm", action="store_true", help="the compile cache is full, so skip the first pass")
    add("--json", type=Path, help="write the rows to this file")
    parser.set_defaults(quick=False, cold=False)
    args = parser.parse_args()
    args.sides = {"ours", *args.sides}
    args.cases = {name: case for name, case in CASES.items() if args.filter.search(name)}
    require({side for case in args.cases.values() for side in case.peers} & args.sides, parser)
    return args


def main() -> None:
    args = parse_arguments()
    with exit_on_mistake():
        jobs = {name: plan(case, args) for name, case in args.cases.items()}
    with ThreadPoolExecutor(len(CORES)) as pool:
        for job in () if args.warm else jobs.values():
            if job.cfg["compile"] is True and job.interface != "python":
                brief = dataclasses.replace(job, seconds=0)
                pool.submit(launch, "ours", brief, None, {"OMP_WAIT_POLICY": "PASSIVE"})
    rows: list[Row] = []
    for name, job in jobs.items():
        print(name, file=sys.stderr)
        try:
            rows.append(steady_row(name, CASES[name], job, args))
        except ChildProcessError as error:
            print(error, file=sys.stderr)
            rows.append(Row(name, "", fault="failed"))
        print(" ", *rows[-1].cells()[3:], file=sys.stderr)
    for size in SIZES:
        rows += chore_rows(size) if args.filter.search(f"chores, {size}") else ()
    rows.sort(key=lambda row: (row.ratio or math.inf, -(row.over_floor or 0)))
    if args.json:
        args.json.write_text(json.dumps([row._asdict() for row in rows], indent=2) + "\n")
    header = ["Case", "Ours", "Peer", "Ratio", "Time ÷ floor", "In the env", "Misses", "Note"]
    print(markdown(header, [row.cells() for row in rows]))
    sys.exit(any(row.verdict for row in rows))


if __name__ == "__main__":
    main()

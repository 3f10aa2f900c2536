"""The arithmetic of the speed reports, and the versions that the peers run on."""

import runpy
from math import inf
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# By path, since TorchRL installs a top-level package that is also called `benchmarks`.
report = runpy.run_path(str(ROOT / "benchmarks/report.py"))
Comparison, Measurement = report["Comparison"], report["Measurement"]


def runs(*speeds, updates_per_frame=1, **figures):
    return [Measurement(2 * s, 2.0, 2 * s * updates_per_frame, 1, **figures) for s in speeds]


def test_the_ratio_is_of_medians_and_against_the_fastest_peer():
    sides = {
        "ours": runs(300, 900, 330, floor_seconds=1.0),
        "sb3": runs(100, 500, 90),
        "sbx": runs(110, 105, 120),
    }
    comparison = Comparison(sides, goal=3)
    assert comparison.fastest_peer == "sbx"
    assert (comparison.ratio("sbx"), comparison.ratio("sb3")) == (3.0, 3.3)
    assert comparison.over_floor == 2.0
    assert "330 (300 to 900)" in report["details"](comparison)
    last_row = report["summary"]({"sac": comparison}).splitlines()[-1]
    cells = [cell.strip() for cell in last_row.split("|")[1:-1]]
    assert cells == ["sac", "330", "110 (SBX)", "3.00×", "2.00×", "3×", "met"]


@pytest.mark.parametrize(
    ("others", "floor_seconds", "floor_goal", "verdict"),
    [
        ({"sbx": runs(200)}, None, None, "met"),
        ({"sbx": runs(201)}, None, None, "missed"),
        ({"sbx": runs(201)}, 1.54, None, "missed"),
        ({"sbx": runs(201)}, 1.54, 1.3, "met by the floor"),
        ({"sbx": runs(201)}, 1.53, 1.3, "missed"),
        ({"sbx": runs(100, updates_per_frame=2)}, None, None, "void: update counts differ"),
        ({}, None, 1.3, "not compared"),
    ],
)
def test_the_verdict(others, floor_seconds, floor_goal, verdict):
    ours = runs(300, floor_seconds=floor_seconds)
    assert Comparison({"ours": ours, **others}, 1.5, floor_goal).verdict == verdict


def test_cold_and_warm_starts_are_not_mixed():
    starts = [(30.0, "cold"), (8.0, "warm"), (9.0, "warm")]
    ours = [runs(100, startup=seconds, cache=cache)[0] for seconds, cache in starts]
    assert "30.0 s cold, 8.5 s warm" in report["details"](Comparison({"ours": ours}, goal=3))


@pytest.mark.parametrize(
    ("ours", "peer", "verdict"),
    [
        ([50, inf, 40], [90, 100, 150], "met: 0.50× the peer's time"),
        ([60, 60, 40], [90, 100, inf], "missed: 0.60× the peer's time"),
        ([50, 60, 40], [90, inf, inf], "met: at most 0.25× the peer's time"),
        ([120] * 3, [inf] * 3, "undecided, so raise the cap: at most 0.60× the peer's time"),
        ([10, inf, inf], [inf] * 3, "missed: ours did not get there"),
    ],
)
def test_seeds_that_never_reach_the_score_count_in_the_median(ours, peer, verdict):
    assert report["RaceTimes"](ours, peer, cap=200, goal=0.5).verdict == verdict


def test_benchmarl_runs_on_our_versions_of_all_but_torchrl():
    def pins(name):
        lines = (ROOT / name).read_text().splitlines()
        return dict(line.split("==") for line in lines if "==" in line)

    ours, theirs = pins("constraints.txt"), pins("benchmarks/benchmarl.txt")
    differing = {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
    assert differing == {"torchrl", "tensordict"}

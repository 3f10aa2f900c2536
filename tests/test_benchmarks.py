"""The arithmetic of the speed report."""

import runpy
from pathlib import Path

import pytest

# By path, since TorchRL installs a top-level package that is also called `benchmarks`.
report = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/report.py"))
Comparison, Measurement = report["Comparison"], report["Measurement"]


def runs(*speeds, updates_per_frame=1, **figures):
    return [Measurement(2 * s, 2.0, 2 * s * updates_per_frame, 1, **figures) for s in speeds]


def test_the_ratio_is_of_medians_and_against_the_fastest_peer():
    sides = {
        "ours": runs(300, 900, 330),
        "floor": runs(660),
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
    ("others", "floor_goal", "verdict"),
    [
        ({"sbx": runs(200)}, None, "met"),
        ({"sbx": runs(201)}, None, "missed"),
        ({"sbx": runs(201), "floor": runs(389)}, None, "missed"),
        ({"sbx": runs(201), "floor": runs(389)}, 1.3, "met by the floor"),
        ({"sbx": runs(201), "floor": runs(391)}, 1.3, "missed"),
        ({"sbx": runs(100, updates_per_frame=2)}, None, "void: update counts differ"),
        ({}, 1.3, "not compared"),
    ],
)
def test_the_verdict(others, floor_goal, verdict):
    assert Comparison({"ours": runs(300), **others}, 1.5, floor_goal).verdict == verdict


def test_cold_and_warm_starts_are_not_mixed():
    starts = [(30.0, "cold"), (8.0, "warm"), (9.0, "warm")]
    ours = [runs(100, startup=seconds, cache=cache)[0] for seconds, cache in starts]
    assert "30.0 s cold, 8.5 s warm" in report["details"](Comparison({"ours": ours}, goal=3))

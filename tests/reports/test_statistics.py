import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import trim_mean

from torchrl_ext.reports.statistics import (
    interquartile_curve,
    interquartile_mean,
    performance_profile,
    probability_of_improvement,
)

TASKS = np.array([[1, 2, 3, 4, 10], [0, 5, 6, 7, 8], [2, 2, 9, 11, 12]])


def test_the_interquartile_mean_cuts_a_quarter_of_all_runs_from_each_end():
    assert interquartile_mean([[100, 1, 2, 3, 4, 5, 6, -100]]).value == pytest.approx(3.5)
    # Of 15 runs, 0 1 2 and 10 11 12 go.
    assert interquartile_mean(TASKS).value == pytest.approx(46 / 9)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-50, 50), min_size=1, max_size=13))
def test_on_one_task_it_is_scipys_trimmed_mean(scores):
    assert interquartile_mean([scores]).value == pytest.approx(trim_mean(scores, 0.25), abs=1e-9)


def test_a_task_with_more_seeds_does_not_count_for_more():
    scores = [[0] * 3, [1] * 30]
    assert interquartile_mean(scores) == pytest.approx((0.5, 0.5, 0.5))
    assert performance_profile(scores, [0.5]).value == pytest.approx([0.5])


def test_the_profile_counts_runs_strictly_above():
    profile = performance_profile(TASKS, [-1, 3, 7, 12])
    assert profile.value == pytest.approx([1, 9 / 15, 5 / 15, 0])


def test_improvement_compares_within_tasks_and_counts_a_tie_half():
    # 3.5 of 4 pairs on the first task, and none of 2 on the second.
    ours, theirs = [[2, 3], [10]], [[1, 2], [20, 30]]
    assert probability_of_improvement(ours, theirs).value == pytest.approx(7 / 16)
    assert probability_of_improvement(theirs, ours).value == pytest.approx(9 / 16)


def test_the_intervals_are_rliables():
    """The values are those of rliable 1.2.0, which draws other resamples."""
    assert interquartile_mean(TASKS)[1:] == pytest.approx((3.0, 7.67), abs=0.15)
    improvement = probability_of_improvement(TASKS, TASKS[::-1] * 0.8)
    assert improvement == pytest.approx((0.6333, 0.42, 0.827), abs=0.02)
    _, low, high = performance_profile(TASKS, [3, 7])
    assert [*low, *high] == pytest.approx([0.4, 0.133, 0.8, 0.533], abs=0.01)


def test_two_seeds_on_any_task_give_no_interval():
    for estimate in (
        interquartile_mean([[1, 2, 3], [1, 2]]),
        probability_of_improvement([[1, 2, 3]], [[1, 2]]),
    ):
        assert np.isfinite(estimate.value)
        assert np.isnan(estimate[1:]).all()


def test_a_curve_is_the_interquartile_mean_at_each_point():
    curve = np.array(interquartile_curve(TASKS.T.astype(float)))
    assert curve[0] == pytest.approx([3, 6, 22 / 3])
    assert curve[:, 2] == pytest.approx(interquartile_mean(TASKS[2:]))

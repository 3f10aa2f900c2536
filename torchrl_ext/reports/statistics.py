"""The statistics of Agarwal et al. (2021), with stratified bootstrap intervals.

A resample is a row of weights over the runs, so nothing is copied or sorted per resample.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

RESAMPLES = 2000
# Resampling one or two seeds says next to nothing about a third.
FEWEST_SEEDS = 3

Scores = Sequence[ArrayLike]
"""For each task, the score of each seed."""


class Estimate(NamedTuple):
    """With a 95% percentile interval, which is NaN when a task has too few seeds."""

    value: Any
    low: Any
    high: Any


def interquartile_mean(scores: Scores) -> Estimate:
    values, _, weights = _resampled(scores)
    return _estimate(_trimmed_mean(values, weights))


def interquartile_curve(curves: np.ndarray) -> Estimate:
    """For `curves[seed, point]` on one task. Whole curves are resampled."""
    _, _, weights = _resampled([curves[:, 0]])
    return _estimate(np.stack([_trimmed_mean(point, weights) for point in curves.T], axis=1))


def performance_profile(scores: Scores, thresholds: ArrayLike) -> Estimate:
    """The share of runs that score above each threshold."""
    values, _, weights = _resampled(scores)
    return _estimate(weights @ np.greater.outer(values, thresholds))


def probability_of_improvement(ours: Scores, theirs: Scores) -> Estimate:
    """That a run of `ours` beats one of `theirs` on a random task. A tie counts half."""
    x, x_tasks, x_weights = _resampled(ours)
    y, y_tasks, y_weights = _resampled(theirs, stream=1)
    wins = (np.sign(np.subtract.outer(x, y)) + 1) / 2 * np.equal.outer(x_tasks, y_tasks)
    rows = min(len(x_weights), len(y_weights))
    return _estimate(len(ours) * (x_weights[:rows] @ wins * y_weights[:rows]).sum(axis=1))


def _resampled(scores: Scores, stream: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each run's score and task, and weights: first the sample's own, then each resample's.

    Seeds are redrawn within each task, and every task weighs the same whatever its seeds.
    """
    by_task = [np.asarray(task, dtype=float) for task in scores]
    sizes = [len(task) for task in by_task]
    random = np.random.default_rng(stream)
    resamples = RESAMPLES if min(sizes) >= FEWEST_SEEDS else 0
    shares = [
        np.vstack([np.ones(n), random.multinomial(n, np.full(n, 1 / n), resamples)]) / n
        for n in sizes
    ]
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    return np.concatenate(by_task), tasks, np.hstack(shares) / len(sizes)


def _trimmed_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(values)
    cut = (len(values) // 4) / len(values)  # whole runs, as SciPy's `trim_mean` cuts
    kept = np.diff(weights[:, order].cumsum(axis=1).clip(cut, 1 - cut), axis=1, prepend=cut)
    # Measured from the median, equal scores come out exactly equal.
    middle = values[order[len(values) // 2]]
    return middle + kept @ (values[order] - middle) / (1 - 2 * cut)


def _estimate(rows: np.ndarray) -> Estimate:
    if len(rows) == 1:
        return Estimate(rows[0], rows[0] * np.nan, rows[0] * np.nan)
    return Estimate(rows[0], *np.percentile(rows[1:], [2.5, 97.5], axis=0))

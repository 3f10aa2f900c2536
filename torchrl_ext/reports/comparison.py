"""From runs to scores: which runs count, how tasks are pooled, and what a reader should know."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.reports.grouping import grouped
from torchrl_ext.reports.runs import DAMAGED, FINISHED, REPEATED, UNFINISHED, UNSCORED, StoredRun
from torchrl_ext.reports.statistics import FEWEST_SEEDS, interquartile_mean

_ENOUGH_SEEDS, _MANY_SETTINGS = 10, 10


class Comparison:
    """Takes runs that have their task and setting, and gives each its score and final status."""

    def __init__(
        self,
        runs: Sequence[StoredRun],
        metric: str | None,
        frames: int | None,
        ranges: Mapping[str, tuple[float, float]],
    ) -> None:
        self.runs, self.frames = runs, frames
        by_task = grouped((run for run in runs if run.config), lambda run: run.task)
        self.tasks = sorted(by_task)
        self.metrics = {task: metric or _own_metric(same) for task, same in by_task.items()}
        _check(runs, metric, ranges, self.tasks)
        for task, same in by_task.items():
            for run in same:
                _score(run, self.metrics[task], frames)
            _mark_repeats(same)
        counted = [run for run in runs if run.config and run.status != REPEATED]
        self.cells = grouped(counted, lambda run: (run.task, run.setting))
        self._scores = {
            cell: np.array(scores)
            for cell, same in self.cells.items()
            if (scores := [run.score for run in same if run.status == FINISHED])
        }
        self._trials = {run.setting for run in counted if run.role.startswith("trial")}
        settings = list(dict.fromkeys(setting for _, setting in self.cells))
        # Trials are how a setting was found. They are rivals only when nothing else is.
        others = [setting for setting in settings if setting not in self._trials]
        self._rivals = others if len(others) > 1 else settings
        self.pooled_tasks, pooled = self._widest_block()
        self._given_ranges = ranges
        self.ranges = {task: ranges.get(task) or self._range(task) for task in self.pooled_tasks}
        self.is_normalized = len(self.pooled_tasks) > 1 or bool(ranges.keys() & self.ranges.keys())
        self.pooled = {setting: self._pooled_scores(setting) for setting in pooled}
        """For the settings that finished on all of `pooled_tasks`, each task's scores."""
        self.table = self._table()

    @property
    def pooled_name(self) -> str:
        count = len(self.pooled_tasks)
        return self.pooled_tasks[0] if count == 1 else f"{count} tasks, normalised"

    def leaders(self, top: int) -> list[str]:
        """The settings to draw: the `top` best, and a task's own best if it has none of those."""
        by_task = dict(iter(self.table.groupby("task", sort=False)["setting"]))
        ranked = list(by_task[self.pooled_name]) if self.pooled else []
        by_place = self.table.groupby("task", sort=False).cumcount().sort_values(kind="stable")
        ranked = [s for s in ranked if s in self.pooled] + list(self.table.setting[by_place.index])
        chosen = [setting for setting in dict.fromkeys(ranked) if setting in self._rivals][:top]
        for task in self.tasks:
            if not by_task[task].isin(chosen).any():
                chosen.append(by_task[task].iloc[0])
        return chosen

    def _widest_block(self) -> tuple[list[str], list[str]]:
        """The tasks and the settings that all finished on them, with the most pairs of the two."""
        covered = {s: {t for t in self.tasks if (t, s) in self._scores} for s in self._rivals}
        candidates = sorted({tuple(sorted(tasks)) for tasks in covered.values() if tasks})
        blocks = [
            (list(tasks), [s for s, own in covered.items() if own.issuperset(tasks)])
            for tasks in candidates
        ]
        return max(blocks, key=lambda b: (len(b[1]) > 1, len(b[0]) * len(b[1])), default=([], []))

    def _range(self, task: str) -> tuple[float, float]:
        scores = np.concatenate([self._scores.get((task, setting), []) for setting in self._rivals])
        return scores.min(), scores.max()

    def _pooled_scores(self, setting: str) -> list[np.ndarray]:
        pooled = []
        for task, (low, high) in self.ranges.items():
            scores = self._scores[task, setting]
            if self.is_normalized:
                scores = (scores - low) / (high - low) if high > low else np.full(len(scores), 0.5)
            pooled.append(scores)
        return pooled

    def _table(self) -> pd.DataFrame:
        rows = []
        if len(self.pooled_tasks) > 1:
            for setting, scores in self.pooled.items():
                runs = [run for task in self.pooled_tasks for run in self.cells[task, setting]]
                rows.append(_row(self.pooled_name, "", runs, scores))
        for task, setting in sorted(self.cells):
            scores = [self._scores[task, setting]] if (task, setting) in self._scores else []
            rows.append(_row(task, self.metrics[task], self.cells[task, setting], scores))
        places = {task: place for place, task in enumerate(dict.fromkeys(r["task"] for r in rows))}
        rows.sort(
            key=lambda row: (
                places[row["task"]],
                row["setting"] in self._trials,
                np.nan_to_num(-row["iqm"], nan=np.inf),
            )
        )
        return pd.DataFrame(rows)

    def notes(self) -> list[str]:
        """Whatever could mislead a reader of the figures."""
        notes, counts = [], Counter(run.status for run in self.runs)
        for status, reason in (
            (UNFINISHED, "If they stopped because they did badly, the scores are too high."),
            (DAMAGED, "Their files cannot be read."),
            (UNSCORED, "They finished without the figure that is compared."),
            (REPEATED, "A seed counts once for each setting and task."),
        ):
            if counts[status]:
                notes.append(f"Left out of the scores as {status}: {counts[status]:,}. {reason}")
        if curveless := sum(run.status == FINISHED and bool(run.remark) for run in self.runs):
            notes.append(f"Scored, but missing from the curves: {curveless:,}. See their remarks.")
        seeds = [len(each) for (_, s), each in self._scores.items() if s in self._rivals]
        if any(count < FEWEST_SEEDS for count in seeds):
            notes.append(f"A score from fewer than {FEWEST_SEEDS} seeds has no interval.")
        if any(FEWEST_SEEDS <= count < _ENOUGH_SEEDS for count in seeds):
            notes.append(f"Intervals from fewer than {_ENOUGH_SEEDS} seeds tend to be too narrow.")
        budgets = {
            (run.task, run.config.get("frames")) for run in self.runs if run.status == FINISHED
        }
        unequal = [task for task, n in Counter(task for task, _ in budgets).items() if n > 1]
        if self.frames:
            notes.append(f"Scores are read from each run's curve at {self.frames:,} frames.")
        elif unequal:
            notes.append(
                f"Settings trained for different numbers of frames on {_listed(unequal)}. "
                "Compare their curves, or score them all at one count with --frames."
            )
        if self._trials:
            notes.append(
                "The best of many tuning trials is partly lucky, so trials come last and are "
                "never merged with the tuned setting's fresh seeds."
            )
        elif len(self._rivals) > _MANY_SETTINGS:
            notes.append("The best of many settings is partly lucky. Confirm it on new seeds.")
        if self.is_normalized and (own := self.ranges.keys() - self._given_ranges.keys()):
            notes.append(
                f"On {_listed(own)}, 0 and 1 are the worst and best runs compared here, so other "
                "runs would move the normalised scores. Fix the scale with --range."
            )
        apart = set(self.tasks) - set(self.pooled_tasks), set(self._rivals) - self.pooled.keys()
        if self.pooled and len(self.tasks) > 1 and any(apart):
            notes.append(
                "Scores are pooled only where every setting finished on every task. That leaves "
                f"out {_listed(apart[0] | apart[1])}, for which see the table."
            )
        return notes


def _own_metric(runs: Iterable[StoredRun]) -> str:
    chosen = {str(run.config.get("eval.metric", "eval_return")) for run in runs}
    return chosen.pop() if len(chosen) == 1 else "eval_return"


def _check(
    runs: Sequence[StoredRun],
    metric: str | None,
    ranges: Mapping[str, tuple[float, float]],
    tasks: Sequence[str],
) -> None:
    logged = {name for run in runs for name in (*run.metrics, *run.result)}
    if metric and metric not in logged:
        raise unknown("metric", metric, logged)
    for task, (low, high) in ranges.items():
        if task not in tasks:
            raise unknown("task", task, tasks)
        if not -np.inf < low < high < np.inf:
            raise UsageError(f"The range of {task} must rise, and {low:g} to {high:g} does not.")


def _score(run: StoredRun, metric: str, frames: int | None) -> None:
    if run.status != FINISHED:
        return
    score = run.last(metric)
    if frames:
        x, y = run.curve(metric)
        score = np.interp(frames, x, y, left=np.nan, right=np.nan) if len(x) else np.nan
    if np.isfinite(score):
        run.score = float(score)
        if not len(run.curve(metric)[0]):
            run.remark = run.remark or f"no curve: metrics.csv has no {metric}"
    else:
        run.status = UNSCORED
        run.remark = f"no {metric}" + (f" on both sides of frame {frames:,}" if frames else "")


def _mark_repeats(runs: Iterable[StoredRun]) -> None:
    """Which run of a seed counts never depends on its score."""
    for same in grouped(runs, lambda run: (run.setting, str(run.config["seed"]))).values():
        kept = max(same, key=lambda run: (run.status == FINISHED, run.status == UNFINISHED))
        for run in same:
            if run is not kept:
                run.status, run.remark = REPEATED, f"same setting and seed as {kept.folder.name}"


def _row(
    task: str, metric: str, runs: Sequence[StoredRun], scores: Sequence[np.ndarray]
) -> dict[str, Any]:
    finished = [run for run in runs if run.status == FINISHED]
    iqm, low, high = interquartile_mean(scores) if scores else (np.nan,) * 3
    differences = {run.differences for run in runs}
    return {
        "task": task,
        "setting": runs[0].setting,
        "metric": metric,
        "runs": len(finished),
        "unfinished": len(runs) - len(finished),
        "iqm": iqm,
        "low": low,
        "high": high,
        "mean": np.mean([task.mean() for task in scores]) if scores else np.nan,
        **{
            name: np.median([run.last(name) for run in finished]) if finished else np.nan
            for name in ("frames", "seconds")
        },
        "differences": differences.pop() if len(differences) == 1 else "",
    }


def _listed(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")

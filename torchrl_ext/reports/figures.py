"""The figures, sized for a paper's page. A setting keeps its colour in all of them."""

from __future__ import annotations

import itertools
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from torchrl_ext.reports import statistics
from torchrl_ext.reports.comparison import Comparison
from torchrl_ext.reports.runs import FINISHED, UNFINISHED, StoredRun
from torchrl_ext.reports.statistics import Estimate

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # Names stay text,
    "text.usetex": False,
    "pdf.fonttype": 42,  # and publishers refuse Type 3 fonts.
    "font.size": 8,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "legend.frameon": False,
}
# Okabe and Ito's colours and then Tol's, for readers who are colour-blind.
_COLORS = "#0072b2 #d55e00 #009e73 #cc79a7 #e69f00 #56b4e9 #332288 #999933 #882255 #444444"
_WIDTH, _POINTS, _MOST_PAIRS = 6.75, 60, 10
_TRAINING = "episode_return"
_NAMES = {"eval_return": "Evaluation return", _TRAINING: "Training return"}

_Styles = Mapping[str, dict[str, Any]]


def draw(comparison: Comparison, settings: Sequence[str]) -> dict[str, Figure]:
    """The figures that these runs allow, by name. Call it with `STYLE` in force."""
    looks = itertools.cycle(itertools.product(("-", "--", "-."), _COLORS.split()))
    styles = {
        setting: {"linestyle": dashes, "color": color, "zorder": 3 + 1 / place}  # the best on top
        for place, setting, (dashes, color) in zip(itertools.count(1), settings, looks)
    }
    pooled = {setting: styles[setting] for setting in settings if setting in comparison.pooled}
    figures = {f"curves_{x}": _curves(comparison, styles, x) for x in ("frames", "seconds")}
    if pooled:
        figures["scores"] = _scores(comparison, pooled)
        figures["profiles"] = _profiles(comparison, pooled)
    if len(pooled) > 1:
        figures["improvement"] = _improvement(comparison, pooled)
    return figures


def _curves(comparison: Comparison, styles: _Styles, axis: str) -> Figure:
    tasks = comparison.tasks
    columns = min(len(tasks), math.ceil(math.sqrt(len(tasks))) if len(tasks) != 3 else 3)
    rows = math.ceil(len(tasks) / columns)
    height = {1: 3.2, 2: 2.3}.get(columns, 1.8) * rows
    figure = Figure((max(_WIDTH, 1.9 * columns), height), layout="constrained")
    has_unfinished, metric = False, ""
    for index, task in enumerate(tasks):
        axes = figure.add_subplot(rows, columns, index + 1)
        cells = {s: comparison.cells[task, s] for s in styles if (task, s) in comparison.cells}
        before, metric = metric, _curve_metric(list(cells.values()), comparison.metrics[task])
        for setting, runs in cells.items():
            has_unfinished |= _draw_runs(axes, runs, metric, axis, styles[setting])
        axes.set_title(textwrap.fill(task, 80 // min(columns, 3), max_lines=3), y=1)
        if index % columns == 0 or metric != before:
            axes.set_ylabel(_NAMES.get(metric, metric))
        if index + columns >= len(tasks):
            axes.set_xlabel("Frames" if axis == "frames" else "Wall time (s)")
        axes.set_xlim(left=0)
        axes.locator_params("x", nbins=4 if columns > 2 else 7)
        if axis == "frames":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    unfinished = {"color": "gray", "linestyle": ":", "marker": "x", "linewidth": 0.9}
    _add_legend(figure, [*styles.items(), *[("unfinished run", unfinished)] * has_unfinished])
    return figure


def _curve_metric(cells: Sequence[Sequence[StoredRun]], metric: str) -> str:
    """Training returns stand in when a setting was evaluated only at its end."""
    finished = [run for runs in cells for run in runs if run.status == FINISHED and run.metrics]
    runs = finished or [run for runs in cells for run in runs]

    def with_a_line(name: str) -> int:
        return sum(len(run.curve(name)[0]) > 1 for run in runs)

    return max((metric, _TRAINING), key=with_a_line) if metric.startswith("eval_") else metric


def _draw_runs(
    axes: Axes, runs: Sequence[StoredRun], metric: str, axis: str, style: dict[str, Any]
) -> bool:
    """Returns whether it drew an unfinished run."""
    finished, unfinished = (
        [xy for run in runs if run.status == status and len((xy := run.curve(metric, axis))[0])]
        for status in (FINISHED, UNFINISHED)
    )
    for x, y in unfinished:
        axes.plot(x, y, ":x", color=style["color"], linewidth=0.9, markevery=[-1], markersize=4)
    if finished:
        # Every seed is in every point, so a run that ended sooner keeps its last value.
        first, last = (max(x[end] for x, _ in finished) for end in (0, -1))
        grid = np.unique(np.concatenate([x for x, _ in finished]).clip(first))
        grid = grid if len(grid) <= _POINTS else np.linspace(first, last, _POINTS)
        curves = np.array([np.interp(grid, x, y) for x, y in finished])
        _draw_band(axes, grid, statistics.interquartile_curve(curves), style)
        if 1 < len(finished) < statistics.FEWEST_SEEDS:
            axes.plot(grid, curves.T, color=style["color"], linewidth=0.5, alpha=0.5)
    return bool(unfinished)


def _draw_band(
    axes: Axes, x: np.ndarray, estimate: Estimate, style: dict[str, Any], step: Any = None
) -> None:
    marker, joins = "o" if len(x) == 1 else "", f"steps-{step}" if step else "default"
    axes.plot(x, estimate.value, marker=marker, drawstyle=joins, **style)
    axes.fill_between(
        x, estimate.low, estimate.high, step=step, color=style["color"], alpha=0.12, linewidth=0
    )


def _scores(comparison: Comparison, styles: _Styles) -> Figure:
    rows = []
    for setting, style in styles.items():
        done = sum(map(len, comparison.pooled[setting]))
        started = sum(len(comparison.cells[task, setting]) for task in comparison.pooled_tasks)
        count = f"n={done}" + (f" of {started}" if started > done else "")
        estimate = statistics.interquartile_mean(comparison.pooled[setting])
        rows.append((f"{_short(setting)}, {count}", estimate, style["color"]))
    axes = _intervals(rows, f"{_score_name(comparison)}: interquartile mean")
    for row, setting in enumerate(styles):
        scores = np.concatenate(comparison.pooled[setting])
        axes.plot(scores, np.full(len(scores), row), ".", color="black", markersize=3, alpha=0.35)
    axes.set_title(_title(comparison))
    return axes.figure  # type: ignore[return-value]


def _profiles(comparison: Comparison, styles: _Styles) -> Figure:
    figure = Figure((_WIDTH, 2.9), layout="constrained")
    axes = figure.add_subplot()
    scores = {setting: np.concatenate(comparison.pooled[setting]) for setting in styles}
    low, high = min(map(np.min, scores.values())), max(map(np.max, scores.values()))
    margin = 0.03 * (high - low or 1)
    for setting, style in styles.items():
        steps = np.unique([low - margin, *scores[setting], high + margin])
        profile = statistics.performance_profile(comparison.pooled[setting], steps)
        _draw_band(axes, steps, profile, style, step="post")
    axes.set(xlabel=f"{_score_name(comparison)} τ", ylabel="Share of runs above τ")
    axes.set(xlim=(low - margin, high + margin), ylim=(-0.02, 1.02), title=_title(comparison))
    _add_legend(figure, list(styles.items()))
    return figure


def _improvement(comparison: Comparison, styles: _Styles) -> Figure:
    pairs = list(itertools.combinations(styles, 2))
    if len(pairs) > _MOST_PAIRS:
        pairs = pairs[: len(styles) - 1]  # the first setting against each other
    scores = comparison.pooled
    rows = [
        (_short(x), statistics.probability_of_improvement(scores[x], scores[y]), styles[x]["color"])
        for x, y in pairs
    ]
    axes = _intervals(rows, "P(left beats right)")
    axes.axvline(0.5, color="gray", linestyle="--", linewidth=0.8)
    axes.set(xlim=(-0.02, 1.02), title=_title(comparison))
    right = axes.secondary_yaxis("right")
    right.set_yticks(range(len(pairs)), [_short(y) for _, y in pairs])
    right.tick_params(length=0)
    right.spines["right"].set_visible(False)
    return axes.figure  # type: ignore[return-value]


def _intervals(rows: Sequence[tuple[str, Estimate, str]], label: str) -> Axes:
    figure = Figure((_WIDTH, 0.85 + 0.28 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    axes.use_sticky_edges = False
    for row, (_, (value, low, high), color) in enumerate(rows):
        if np.isfinite(low):
            axes.barh(row, high - low, 0.6, low, color=color, alpha=0.4, linewidth=0)
        axes.vlines(value, row - 0.3, row + 0.3, color=color, linewidth=2.2)
    axes.set_yticks(range(len(rows)), [name for name, *_ in rows])
    axes.set(xlabel=label, ylim=(len(rows) - 0.4, -0.6))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    return axes


def _add_legend(figure: Figure, entries: Sequence[tuple[str, dict[str, Any]]]) -> None:
    """Below the axes, which keep their height."""
    names = [_short(name, 200) for name, _ in entries]
    fit = figure.get_figwidth() // (0.65 + 0.066 * max(map(len, names)))
    rows = math.ceil(len(names) / max(fit, 1))
    handles = [Line2D([], [], **style) for _, style in entries]
    figure.legend(handles, names, loc="outside lower center", ncols=math.ceil(len(names) / rows))
    figure.set_figheight(figure.get_figheight() + 0.17 * rows)


def _short(name: str, width: int = 34) -> str:
    return "\n".join(textwrap.wrap(name, width, break_on_hyphens=False))


def _title(comparison: Comparison) -> str:
    tasks = comparison.pooled_tasks
    return textwrap.fill(tasks[0], 70) if len(tasks) == 1 else f"{len(tasks)} tasks"


def _score_name(comparison: Comparison) -> str:
    if comparison.is_normalized:
        return "Normalised score"
    metric = comparison.metrics[comparison.pooled_tasks[0]]
    return _NAMES.get(metric, metric)

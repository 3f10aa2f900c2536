"""One figure of several runs' training curves."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path

from goals import Goal
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from torchrl_ext import Result

_COLUMNS = 4


def draw(path: Path, panels: Sequence[tuple[Goal, Sequence[Result]]]) -> None:
    """A panel for each goal, with a line for each seed."""
    rows = math.ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(3.2 * _COLUMNS, 2.6 * rows), layout="constrained")
    for index, (goal, results) in enumerate(panels):
        axes = figure.add_subplot(rows, _COLUMNS, index + 1)
        column = goal.metric.replace("eval_return", "episode_return").removeprefix("eval_")
        for result in results:
            points = result.metrics.dropna(subset=column)
            axes.plot(points["frames"], points[column], linewidth=1)
        axes.set_title(textwrap.fill(goal.run, 44), fontsize=8)
        axes.set(xlabel="frames", ylabel=column)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=90)

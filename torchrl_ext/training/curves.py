"""A run's learning curve."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from torchrl_ext.training.files import replacing
from torchrl_ext.training.metrics_log import read_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RETURNS = {"episode_return": "training", "eval_return": "evaluation"}


def title_of(recipe: str, env_id: str | None) -> str:
    return f"{recipe} on {env_id or 'a dataset'}"


def save(run_dir: Path, recipe: str, env_id: str | None) -> None:
    from matplotlib.figure import Figure

    draw(figure := Figure(), run_dir, recipe, env_id)
    with replacing(run_dir / "curve.png") as file:
        figure.savefig(file, format="png", dpi=120)


def draw(figure: Figure, run_dir: Path, recipe: str, env_id: str | None) -> Axes:
    """The returns, or with no env the losses. Regret, if any, goes below them."""
    from matplotlib.ticker import EngFormatter

    rows = read_rows(run_dir / "metrics.csv")
    columns = list(rows[0]) if rows else []
    losses = {name: name for name in columns if name.startswith("loss")}
    panels = {"episode return": _RETURNS} if env_id else {"loss": losses}
    if "regret" in columns:
        panels["cumulative regret"] = {"regret": "training"}
    figure.set_size_inches(6.4, 1 + 3 * len(panels))
    figure.subplots_adjust(0.14, 0.12, 0.97, 0.92)  # A layout engine would draw it twice.
    all_axes = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0]
    for axes, (quantity, labels) in zip(all_axes, panels.items(), strict=True):
        for name, label in labels.items():
            if points := [(int(row["frames"]), float(row[name])) for row in rows if row.get(name)]:
                style = "o-" if name.startswith("eval") else "-"
                axes.plot(*zip(*points, strict=True), style, label=label, markersize=4)
                axes.legend(frameon=False)
        axes.set_ylabel(quantity)
        axes.grid(alpha=0.3)
    all_axes[0].set_title(title_of(recipe, env_id), parse_math=False)
    all_axes[-1].set(xlabel="frames", xlim=(0, None))
    all_axes[-1].xaxis.set_major_formatter(EngFormatter(sep=""))
    return all_axes[0]

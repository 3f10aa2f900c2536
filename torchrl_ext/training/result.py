"""What a finished run leaves: `result.json` and `curve.png`."""

from __future__ import annotations

import json
import platform
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from torchrl_ext.config.resume import saved_config
from torchrl_ext.errors import notify
from torchrl_ext.training.files import replacing, write_text
from torchrl_ext.training.metrics_log import read_rows

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PACKAGES = ("torchrl-ext", "torch", "torchrl", "tensordict", "gymnasium", "vmas", "numpy")


@dataclass(frozen=True)
class Result:
    dir: Path
    eval_return: float
    frames: int
    seconds: float
    summary: dict[str, Any] = field(repr=False)
    """All of `result.json`."""

    @classmethod
    def read(cls, run_dir: Path | str) -> Result:
        summary = json.loads(Path(run_dir, "result.json").read_text(encoding="utf-8"))
        figures = {name: summary[name] for name in ("eval_return", "frames", "seconds")}
        return cls(Path(run_dir), summary=summary, **figures)

    def __str__(self) -> str:
        return (
            f"eval_return {self.eval_return:.1f} after {self.frames:,} frames in "
            f"{self.seconds:.0f} s. Saved in {self.dir}"
        )

    def plot(self, axes: Axes | None = None) -> Axes:
        """Draw the training and evaluation returns, by default in a new pyplot figure."""
        from matplotlib import pyplot

        axes = axes or pyplot.subplots()[1]
        _plot(axes, self.dir, f"{self.summary['recipe']} on {self.summary['env']}")
        return axes

    @property
    def metrics(self) -> pd.DataFrame:
        """`metrics.csv`, with NaN where a row has no value for a column."""
        import pandas as pd

        return pd.read_csv(self.dir / "metrics.csv")


def finished(cfg: DictConfig) -> Result | None:
    """The result of the run to be resumed, if it is asked for nothing more."""
    run_dir = Path(cfg.resume or "").expanduser().absolute()
    if not (cfg.resume and (run_dir / "result.json").exists()):
        return None
    result = Result.read(run_dir)
    if not saved_config(run_dir).frames <= cfg.frames <= result.frames:
        return None
    notify(f"{run_dir} has finished its {result.frames:,} frames. Give more `frames` to go on.")
    return result


def provenance() -> dict[str, Any]:
    """The code as it is now. Taken at the start, since it may be edited while a run trains."""
    installed = ((name, next(iter(metadata.distributions(name=name)), None)) for name in _PACKAGES)
    versions = {name: found.version for name, found in installed if found}
    commit = _commit(Path.cwd()) or _commit(Path(__file__).parent)
    return {
        "versions": {"python": platform.python_version(), **versions},
        "git_commit": commit and commit.removesuffix("-dirty"),
        "git_dirty": commit and commit.endswith("-dirty"),
    }


def write_result(run_dir: Path, summary: Mapping[str, Any]) -> Result:
    write_text(run_dir / "result.json", json.dumps(summary, indent=2) + "\n")
    return Result.read(run_dir)


def _commit(folder: Path) -> str | None:
    if shutil.which("git") is None:
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    return (
        subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout.strip() or None
    )


def draw_curve(run_dir: Path, title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4))
    figure.subplots_adjust(0.13, 0.12, 0.97, 0.92)  # A layout engine would draw it twice.
    _plot(figure.subplots(), run_dir, title)
    with replacing(run_dir / "curve.png") as file:
        figure.savefig(file, format="png", dpi=120)


def _plot(axes: Axes, run_dir: Path, title: str) -> None:
    from matplotlib.ticker import EngFormatter

    rows = read_rows(run_dir / "metrics.csv")
    for name, label, style in (
        ("episode_return", "training", "-"),
        ("eval_return", "evaluation", "o-"),
    ):
        points = [(int(row["frames"]), float(row[name])) for row in rows if row.get(name)]
        if points:
            axes.plot(*zip(*points, strict=True), style, label=label, markersize=4)
            axes.legend(frameon=False)
    axes.set(xlabel="frames", ylabel="episode return")
    axes.set_title(title, parse_math=False)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.set_xlim(left=0)
    axes.grid(alpha=0.3)

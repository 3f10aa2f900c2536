"""What a finished run leaves in `result.json`."""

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

import torch
from omegaconf import DictConfig

from torchrl_ext.config.resume import saved_config
from torchrl_ext.errors import notify
from torchrl_ext.training import curves
from torchrl_ext.training.checkpoints import Checkpoints
from torchrl_ext.training.files import write_text

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_PACKAGES = ("torchrl-ext", "torch", "torchrl", "tensordict", "gymnasium", "vmas", "numpy")


@dataclass(frozen=True)
class Result:
    dir: Path
    eval_return: float | None
    """None if the run learned from a dataset and had no env."""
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
        score = "Done" if self.eval_return is None else f"eval_return {brief(self.eval_return)}"
        return f"{score} after {self.frames:,} frames in {self.seconds:.0f} s. Saved in {self.dir}"

    def plot(self) -> Axes:
        """Draw what `curve.png` shows in a new pyplot figure."""
        from matplotlib import pyplot

        return curves.draw(pyplot.figure(), self.dir, self.summary["recipe"], self.summary["env"])

    @property
    def metrics(self) -> pd.DataFrame:
        """`metrics.csv`, with NaN where a row has no value for a column."""
        import pandas as pd

        return pd.read_csv(self.dir / "metrics.csv")


def brief(score: float) -> str:
    """A share of successes needs one more digit than a return."""
    return f"{score:.{2 if abs(score) <= 1 else 1}f}"


def is_finished(run_dir: Path) -> bool:
    """Not if damage has taken its result or its last state, which a resume can make again."""
    try:
        Result.read(run_dir)
    except (FileNotFoundError, ValueError):
        return False
    return not Checkpoints(run_dir).must_fall_back()


def finished(cfg: DictConfig) -> Result | None:
    """The result of the run to be resumed, if it is asked for nothing more."""
    run_dir = Path(cfg.resume or "").expanduser().absolute()
    if not (cfg.resume and is_finished(run_dir)):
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
    versions["torch"] = str(torch.__version__)  # Its metadata may leave out the CUDA build.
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

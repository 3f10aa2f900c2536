"""Where a run's figures go: `metrics.csv`, the tracker and the progress bar."""

from __future__ import annotations

import multiprocessing
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig
from tqdm.auto import tqdm

from torchrl_ext.config.keys import task_of
from torchrl_ext.errors import notify
from torchrl_ext.plain_data import from_config
from torchrl_ext.training import curves
from torchrl_ext.training.metrics_log import MetricsLog
from torchrl_ext.training.result import brief
from torchrl_ext.training.tracking import Tracking


class _Bar(tqdm):
    monitor_interval = 0  # Its thread would outlive the run, and `miniters=1` does its job.


def _can_draw_bar() -> bool:
    """A notebook shows a widget, or without ipywidgets redraws a line as a terminal does."""
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


class Reporter:
    def __init__(
        self, cfg: DictConfig, run_dir: Path, frames: int, saved: Mapping[str, Any]
    ) -> None:
        self._dir, self._names = run_dir, (cfg.recipe, task_of(cfg))
        # The jobs of a parallel sweep share a terminal, which the sweep itself reports to.
        self._shows = cfg.progress and multiprocessing.parent_process() is None
        seconds = saved.get("seconds", 0.0)
        self.tracker = Tracking(from_config(cfg), run_dir, saved.get("tracker_ids", {}), frames)
        self.log = MetricsLog(run_dir / "metrics.csv", frames)
        self._origin = time.perf_counter() - seconds
        self._last = (frames, seconds)
        self._shown: dict[str, str] = {}
        self._bar = _Bar(
            desc=curves.title_of(*self._names),
            total=cfg.frames,
            initial=min(frames, cfg.frames),
            unit=" frames",
            miniters=1,
            unit_scale=True,
            dynamic_ncols=True,
            disable=not (self._shows and _can_draw_bar()),
        )

    @property
    def seconds(self) -> float:
        """Since training began, over all of the run's parts."""
        return time.perf_counter() - self._origin

    def advance(self, frames: int) -> None:
        if not self._bar.disable:
            self._bar.update(min(frames, self._bar.total) - self._bar.n)

    def record(self, frames: int, metrics: Mapping[str, float]) -> None:
        row = {"seconds": self.seconds, **metrics}
        (frames_before, seconds_before), self._last = self._last, (frames, row["seconds"])
        if frames > frames_before:
            row["frames_per_second"] = (frames - frames_before) / (row["seconds"] - seconds_before)
        self.log.add(frames, row)
        self.tracker.log(frames, row)
        for name, label in (("episode_return", "return"), ("eval_return", "eval")):
            if name in row:
                self._shown[label] = brief(row[name])
        self._bar.set_postfix(self._shown, refresh=False)
        if self._shows and self._bar.disable and "eval_return" in row:
            figures = ", ".join(f"{label} {value}" for label, value in self._shown.items())
            notify(f"{frames:,} frames in {row['seconds']:.0f} s: {figures}")

    def draw_curve(self) -> None:
        curves.save(self._dir, *self._names)

    def state_dict(self) -> dict[str, Any]:
        return {"seconds": self.seconds}

    def close(self, error: BaseException | None) -> None:
        self._bar.close()
        self.tracker.close(error)

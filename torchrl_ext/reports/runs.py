"""Finding runs' folders and reading them, whatever state they are in."""

from __future__ import annotations

import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from torchrl_ext.config.keys import flatten, is_schedule
from torchrl_ext.errors import UsageError

FINISHED, UNFINISHED, DAMAGED = "finished", "unfinished", "damaged"
REPEATED, UNSCORED = "repeated", "unscored"
_UNREADABLE = (OSError, ValueError, RecursionError, yaml.YAMLError)


@dataclass
class StoredRun:
    folder: Path
    status: str = UNFINISHED
    remark: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    """By dotted key, and empty if it cannot be read."""
    result: dict[str, Any] = field(default_factory=dict)
    metrics: dict[str, np.ndarray] = field(default_factory=dict)
    # A report fills in the rest.
    task: str = ""
    setting: str = ""
    differences: str = ""
    score: float = np.nan

    @property
    def role(self) -> str:
        """Its part in a tuning study: `trial N`, `tuned` for the best setting's fresh seeds."""
        path = self.folder.as_posix()
        if trial := re.search(r"/trials/(\d+)/seed=\d+$", path):
            return f"trial {trial[1]}"
        return "tuned" if re.search(r"/best/trial=\d+/seed=\d+$", path) else ""

    def curve(self, metric: str, axis: str = "frames") -> tuple[np.ndarray, np.ndarray]:
        if not {metric, axis} <= self.metrics.keys():
            return np.empty(0), np.empty(0)
        x, y = self.metrics[axis], self.metrics[metric]
        logged = np.isfinite(x) & np.isfinite(y)
        return x[logged], y[logged]

    def last(self, name: str) -> float:
        """The figure in `result.json`, or else the last that was logged."""
        value = self.result.get(name)
        if isinstance(value, int | float):
            return float(value)
        _, logged = self.curve(name)
        return float(logged[-1]) if len(logged) else np.nan


def find_runs(dirs: Iterable[Path]) -> list[StoredRun]:
    """Each run under `dirs` once, however many of them or their links lead to it."""
    seen: set[Path] = set()
    runs: list[StoredRun] = []
    for top in dirs:
        if not top.is_dir():
            raise UsageError(f"{top} {'is not a folder' if top.exists() else 'does not exist'}.")
        runs += _runs_under(top, seen)
    return runs


def _runs_under(top: Path, seen: set[Path]) -> Iterator[StoredRun]:
    for name, children, files in os.walk(top, followlinks=True):
        folder = Path(name).resolve()
        if folder in seen:
            children.clear()
            continue
        seen.add(folder)
        children[:] = sorted(child for child in children if not child.startswith("."))
        may_be_run = "config.yaml" in files or {"metrics.csv", "result.json"} <= set(files)
        if may_be_run and (run := _read(folder)):
            if any(key.partition(".")[0] == "agent" for key in run.config):
                children.clear()  # Its skills' runs are scored by their teachers.
            yield run


def _read(folder: Path) -> StoredRun | None:
    run = StoredRun(folder)
    try:
        # OmegaConf's loader is ten times slower, and a saved config is plain YAML.
        config = yaml.load((folder / "config.yaml").read_bytes(), yaml.CSafeLoader)
        if not (isinstance(config, dict) and {"recipe", "script", "seed"} <= config.keys()):
            raise ValueError
        if not isinstance(config.get("frames"), int | float):
            raise ValueError
        run.config = flatten(config, lambda key, value: is_schedule(value))
    except _UNREADABLE:
        if not (folder / "metrics.csv").exists():
            return None  # Other programs have files of that name too.
        run.status, run.remark = DAMAGED, "config.yaml is missing or is not a run's config"
        return run
    try:
        result = json.loads((folder / "result.json").read_bytes())
        if not (isinstance(result, dict) and "frames" in result):
            raise ValueError
        run.status, run.result = FINISHED, result
    except FileNotFoundError:
        pass
    except _UNREADABLE:
        run.status, run.remark = DAMAGED, "result.json cannot be read"
    try:
        run.metrics = _metrics(folder / "metrics.csv", run.status == FINISHED)
    except _UNREADABLE:
        run.remark = run.remark or "no curve: metrics.csv is missing or is not as a run writes it"
    return run


def _metrics(path: Path, is_whole: bool) -> dict[str, np.ndarray]:
    text = path.read_bytes()
    if not is_whole:  # A killed run may have left half a line.
        text = text[: text.rfind(b"\n") + 1]
    table = pd.read_csv(io.BytesIO(text), dtype=float, index_col=False)
    if "frames" not in table:
        raise ValueError
    values = table.to_numpy()
    in_order = values[np.argsort(table["frames"].to_numpy(), kind="stable")]
    return dict(zip(table.columns, in_order.T, strict=True))

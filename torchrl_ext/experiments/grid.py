"""A run for every combination of values."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import math
import operator
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from joblib import effective_n_jobs
from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config import overrides as typed
from torchrl_ext.config.folders import SWEEP_FILE, made_for_use, new_folder, refuse_taken
from torchrl_ext.config.loader import Loader, explained
from torchrl_ext.definitions import Definitions
from torchrl_ext.errors import Interrupted, UsageError, notify
from torchrl_ext.experiments import launchers
from torchrl_ext.experiments.job import Job, cause_of, resumable
from torchrl_ext.experiments.pool import Execute, side_by_side, threads_for_each
from torchrl_ext.experiments.worker import supervised
from torchrl_ext.recipes import Recipe, Target

if TYPE_CHECKING:
    from torchrl_ext.training.result import Result

_LONGEST_JOB_NAME = 120
_MOST_JOBS = 100_000


def sweep(
    recipe: str | Path | Recipe,
    *overrides: str,
    jobs: int | None = None,
    ray: bool = False,
    config_dir: Path | str | None = None,
) -> list[Result]:
    """Train every combination, as in `sweep("ppo", "seed=0,1,2")`, by default one to a core."""
    folders = run_grid(Target.of(recipe, config_dir), overrides, jobs, ray)
    from torchrl_ext.training.result import Result

    return [Result.read(folder) for folder in folders]


def run_grid(target: Target, lines: Sequence[str], jobs: int | None, ray: bool) -> list[Path]:
    """The jobs' folders. If any job fails, the others still run, and then this raises."""
    grid = _Grid(target, lines)
    launcher = grid.hydra.hydra.runtime.choices["hydra/launcher"]
    if launcher != "basic" and (ray or (jobs or 1) > 1):
        raise UsageError(f"hydra/launcher={launcher} places the jobs, so leave out jobs and ray.")
    with made_for_use(grid.out, [SWEEP_FILE]), resumable(grid.out):
        if launcher == "basic" and grid.is_plain:
            scores = _on_pool(grid, jobs, ray)
        else:
            scores = _on_launcher(grid, launcher)
    if failed := [folder.name for folder, score in scores.items() if math.isnan(score)]:
        raise UsageError(
            f"{len(failed)} of {len(scores)} jobs failed, the first being {failed[0]}. To try "
            f"them again, run the sweep with {shlex.quote(f'out={grid.out}')}"
        )
    return list(scores)


class _Grid:
    def __init__(self, target: Target, lines: Sequence[str]) -> None:
        self.target, loader = target, Loader(target.config_dir)
        overrides = typed.parse(lines, loader.hydra)
        values = [values_of(override) for override in overrides]
        if math.prod(map(len, values)) > _MOST_JOBS:
            raise UsageError(f"A grid has at most {_MOST_JOBS:,} jobs. `tune` searches any space.")
        self._firsts = [own[0] for own in values]
        configs = checked_one_by_one(target, values)
        self.first, self._definitions = configs[0], Definitions(*configs)
        if self.first.resume:
            raise UsageError("To go on with a sweep, run it again with the same `out`.")
        out = Path(self.first.out or new_folder(f"{target.name}-sweep"))
        self.out = out.expanduser().absolute()
        refuse_taken(self.out, by_sweep=True)

        # Hydra gets only what it must compose or expand, since `compose` takes values it refuses.
        self.lines = typed.lines_of(filter(loader.is_for_hydra, overrides))
        with explained():
            self.hydra = loader.hydra.load_configuration(target.name, self.lines, RunMode.MULTIRUN)
        self.is_plain = self.hydra.hydra.runtime.choices["hydra/sweeper"] == "basic"
        if self.is_plain and any(override.is_interval_sweep() for override in overrides):
            raise UsageError("A grid needs values, as in gamma=0.9,0.99. `tune` takes intervals.")
        self.params = dict(self.hydra.hydra.sweeper.get("params") or {})
        self._varied = [_key(key) for key in self.params]
        for override in overrides:
            if loader.is_for_hydra(override):
                continue
            if override.key_or_group in self._varied:
                self.lines += typed.lines_of([override])
            elif override.is_sweep_override():
                self.lines.append(f"++{str(override.input_line).lstrip('+')}")
        self._varied += [each.key_or_group for each in overrides if each.is_sweep_override()]

    def job(self, chosen: Sequence[str]) -> Job:
        """The typed lines with the `chosen` values of the varied keys, which name the folder."""
        own = {_key(line): line for line in chosen if _key(line) in self._varied}
        label = ",".join(sorted(line.lstrip("+") for line in own.values())) or "run"
        untyped = [line for key, line in own.items() if key not in map(_key, self._firsts)]
        lines = [*untyped, *(own.get(_key(line), line) for line in self._firsts)]
        return Job(self.target, lines, self.out / _folder_name(label), self._definitions)


def _on_pool(grid: _Grid, jobs: int | None, ray: bool) -> dict[Path, float]:
    lines = [*(f"{key}={values}" for key, values in grid.params.items()), *grid.lines]
    with explained():
        parsed = typed.parse(lines, Loader(grid.target.config_dir).hydra)
        (combinations,) = BasicSweeper.split_arguments(parsed, None)
    OmegaConf.save(grid.hydra, grid.out / SWEEP_FILE)
    listed = {job.folder: job for job in map(grid.job, combinations)}
    scores, waiting = dict.fromkeys(listed, math.nan), iter(listed.values())

    def work(execute: Execute) -> None:
        for job in waiting:
            scores[job.folder] = _attempt(job, execute)

    side_by_side(work, jobs, grid.first.ray if ray else None, most=len(listed))
    return scores


def _on_launcher(grid: _Grid, launcher: str) -> dict[Path, float]:
    app = Hydra(grid.target.name, Loader(grid.target.config_dir).hydra)
    with contextlib.ExitStack() as cleanup:
        execute: Execute = operator.call
        if launcher == "joblib":
            permit = cleanup.enter_context(supervised())
            threads = threads_for_each(effective_n_jobs(grid.hydra.hydra.launcher.n_jobs))
            execute = functools.partial(launchers.under_joblib, permit, threads)
        elif launcher.startswith("submitit"):
            cleanup.enter_context(launchers.lost_jobs_explained())
            threads = grid.hydra.hydra.launcher.cpus_per_task or 1
            execute = functools.partial(launchers.under_submitit, threads)
        lines = [*grid.lines, f"hydra.sweep.dir={typed.quoted(grid.out)}"]
        with explained():
            batches = app.multirun(grid.target.name, functools.partial(_task, grid, execute), lines)
    ended = (each for batch in batches or () for each in batch)
    return {grid.job(each.overrides).folder: each.return_value for each in ended}


def _task(grid: _Grid, execute: Execute, _: DictConfig) -> float:
    try:
        return _attempt(grid.job(HydraConfig.get().overrides.task), execute)
    except Interrupted:
        if execute is operator.call:
            raise
        return math.nan  # An error would make joblib kill the jobs that are still saving.


def _attempt(job: Job, execute: Execute) -> float:
    try:
        line, score = execute(functools.partial(_train, job))
    except Exception as error:
        notify(f"The job {job.folder.name} failed: {cause_of(error)}")
        return math.nan
    print(line, flush=True)
    return score


def _train(job: Job) -> tuple[str, float]:
    result, score = job.run()
    return str(result), score or 0.0  # A `Result` would make the sweep's own process import torch.


def checked_one_by_one(target: Target, values: Sequence[Sequence[str]]) -> list[DictConfig]:
    """The config with each value in turn, so that a mistake in the last one costs no training."""
    firsts = [lines[0] for lines in values]
    configs = [target.configure(*firsts)]
    for position, lines in enumerate(values):
        others = lines[1:]
        if all(re.fullmatch(r".*=\d+", line) for line in lines):  # Only the ends can be too far.
            others = sorted(others, key=lambda line: int(line.rpartition("=")[2]))
            others = list(dict.fromkeys(others[:1] + others[-1:]))
        for line in others:
            configs.append(target.configure(*firsts[:position], line, *firsts[position + 1 :]))
    return configs


def values_of(override: Override) -> list[str]:
    """A line for each of its values, or for each end of its interval."""
    key = override.get_key_element()
    if override.is_interval_sweep():
        interval: Any = override.value()
        return [f"{key}={end}" for end in (interval.start, interval.end)]
    if not override.is_sweep_override():
        return typed.lines_of([override])
    values = itertools.islice(override.sweep_string_iterator(), _MOST_JOBS + 1)
    if lines := [f"{key}={value}" for value in values]:
        return lines
    raise UsageError(f"{override.input_line} has no values.")


def _key(line: str) -> str:
    return line.lstrip("+").partition("=")[0]


def _folder_name(label: str) -> str:
    safe = re.sub(r"[^\w.,=+-]", "_", label)
    if safe == label and len(label) <= _LONGEST_JOB_NAME:
        return label
    return f"{safe[:_LONGEST_JOB_NAME]}-{hashlib.sha256(label.encode()).hexdigest()[:6]}"

"""Search for the best setting, score it again on fresh seeds, and write it as a recipe."""

from __future__ import annotations

import contextlib
import functools
import itertools
import shlex
import statistics
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import optuna
from omegaconf import DictConfig, OmegaConf
from optuna.trial import TrialState

from torchrl_ext.config.folders import made_for_use, new_folder, refuse_taken
from torchrl_ext.config.keys import essentials
from torchrl_ext.config.loader import folders_of
from torchrl_ext.definitions import Definitions
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.experiments.job import Job, cause_of, resumable
from torchrl_ext.experiments.pool import Execute, run_all, side_by_side
from torchrl_ext.experiments.space import Space
from torchrl_ext.experiments.study import Study
from torchrl_ext.experiments.tuned_recipe import as_recipe
from torchrl_ext.recipes import Recipe, Target

if TYPE_CHECKING:
    import pandas as pd

    from torchrl_ext.training.loop import OnEvaluation

# Far from the seeds that users type, so that those stay fresh for a comparison.
_FIRST_TRIAL_SEED = 1000
_STEPS_PER_SEED = 10
_HOPELESS_AFTER = 5


@dataclass(frozen=True)
class Tuned:
    dir: Path
    config: Path
    """The best setting, as a recipe that `train` takes."""
    command: str
    """What to type to train it."""
    overrides: list[str]
    trial_score: float
    """Optimistic, since it is the highest of many noisy scores."""
    scores: dict[int, float]
    """By fresh seed."""
    study: optuna.Study = field(repr=False)

    @property
    def score(self) -> float:
        return statistics.fmean(self.scores.values())

    @property
    def trials(self) -> pd.DataFrame:
        return self.study.trials_dataframe(("number", "state", "value", "params"))

    def __str__(self) -> str:
        return (
            f"The best setting is {' '.join(self.overrides)}\nIt scored {self.trial_score:.4g} in "
            f"the search, and {self.score:.4g} on fresh seeds "
            f"({', '.join(f'{score:.4g}' for score in self.scores.values())}).\n"
            f"Train it with: {self.command}"
        )


def tune(
    recipe: str | Path | Recipe,
    *overrides: str,
    trials: int = 20,
    seeds: int = 3,
    fresh_seeds: int = 5,
    prune: bool = True,
    jobs: int | None = None,
    storage: str | None = None,
    ray: bool = False,
    config_dir: Path | str | None = None,
) -> Tuned:
    """Search the overrides that have several values, or else the recipe's default space.

    The same `out` goes on with a study until it has `trials` trials.
    """
    for name, count in (("trials", trials), ("seeds", seeds), ("fresh_seeds", fresh_seeds)):
        if count < 1:
            raise UsageError(f"{name} must be at least 1, not {count}.")
    target = Target.of(recipe, config_dir)
    space = Space(target, overrides)
    cfg = target.configure(*space.fixed)
    if cfg.resume:
        raise UsageError("To go on with a study, run it again with the same `out`.")
    if storage and not cfg.out:
        raise UsageError("A shared study takes its name from its folder, so give it an `out`.")
    out = Path(cfg.out or new_folder(f"{target.name}-tuning")).expanduser().absolute()
    refuse_taken(out)
    first = space.seeds[0] if space.seeds else _FIRST_TRIAL_SEED
    own_seeds = space.seeds if len(space.seeds) > 1 else list(range(first, first + seeds))
    terms = {"space": space.typed, "seeds": own_seeds, **essentials(cfg)}
    with made_for_use(out, [".study.lock"]), resumable(out), _quiet_optuna():
        study = Study(out, storage, space, terms, prune)
        search = _Search(target, space, study, out)
        notify(f"Searching {' '.join(space.typed)} in {out}")
        work = functools.partial(search.work, trials, own_seeds, space.own_point)
        side_by_side(work, jobs, cfg.ray if ray else None, most=trials)
        study.refuse_fruitless()
        fresh = (seed for seed in itertools.count() if seed not in own_seeds)
        with filelock.FileLock(out / ".best.lock"):
            chosen = list(itertools.islice(fresh, fresh_seeds))
            return search.conclude(chosen, jobs, cfg.ray if ray else None)


class _Search:
    def __init__(self, target: Target, space: Space, study: Study, out: Path) -> None:
        self._target, self._space, self._study, self._out = target, space, study, out
        self._definitions = Definitions(*space.configs)
        self._failures_here = 0

    def work(
        self, budget: int, seeds: Sequence[int], first: Mapping[str, Any], execute: Execute
    ) -> None:
        study = self._study
        while self._failures_here < _HOPELESS_AFTER or study.trials(TrialState.COMPLETE):
            with study.next_trial(budget, first) as trial:
                if trial is None:
                    return
                jobs = self._jobs(trial.params, seeds, study.folder(trial.number))
                try:
                    score = execute(functools.partial(_score, trial, jobs))
                except optuna.TrialPruned:
                    study.optuna.tell(trial, state=TrialState.PRUNED)
                    outcome = "was pruned"
                except Exception as error:
                    study.optuna.tell(trial, state=TrialState.FAIL)
                    self._failures_here += 1
                    outcome = f"failed: {cause_of(error)}"
                else:
                    study.optuna.tell(trial, score)
                    outcome = f"scored {score:.4g}"
                notify(f"Trial {trial.number} ({_shown(trial.params)}) {outcome}")

    def conclude(self, seeds: Sequence[int], jobs: int | None, ray: DictConfig | None) -> Tuned:
        if running := self._study.trials(TrialState.RUNNING):
            notify(f"Other workers still have {len(running)} trials, and may find a better one.")
        best = self._study.optuna.best_trial
        lines = self._space.lines(best.params)
        config, command = self._write_recipe(lines, best.number)
        folder = self._out / "best" / f"trial={best.number}"
        folder.mkdir(parents=True, exist_ok=True)
        runs = self._jobs(best.params, seeds, folder)
        scores = run_all([functools.partial(_final_score, job) for job in runs], jobs, ray)
        chosen = lines[len(self._space.fixed) :]
        by_seed = dict(zip(seeds, scores, strict=True))
        study = self._study.optuna
        return Tuned(self._out, config, command, chosen, best.values[0], by_seed, study)

    def _write_recipe(self, lines: list[str], number: int) -> tuple[Path, str]:
        """Its file, and the command that trains it, which must find the user's own modules."""
        target = self._target
        path = self._out / f"{target.name}_tuned.yaml"
        title = f"# {target.name}, with the best setting of a search (trial {number}).\n"
        path.write_text(title + OmegaConf.to_yaml(as_recipe(target, lines)), encoding="utf-8")
        words = ["torchrl-ext", "train", str(path)]
        for folder in folders_of(target.config_dir)[-1:]:
            words += ["--config-dir", str(folder)]
        return path, shlex.join(words)

    def _jobs(self, chosen: Mapping[str, Any], seeds: Sequence[int], folder: Path) -> list[Job]:
        lines = [*self._space.lines(chosen), "progress=false"]
        return [
            Job(self._target, [*lines, f"seed={seed}"], folder / f"seed={seed}", self._definitions)
            for seed in seeds
        ]


def _score(trial: optuna.Trial, jobs: Sequence[Job]) -> float:
    """The mean over seeds. The pruner sees each evaluation of the first, then each later mean."""
    cfg = jobs[0].target.configure(*jobs[0].overrides)

    def report(step: int, score: float) -> None:
        with _quiet_optuna():  # A resumed trial may report a step again.
            trial.report(score, step)
            if trial.should_prune():
                raise optuna.TrialPruned

    def on_evaluation(frames: int, figures: Mapping[str, float]) -> None:
        if frames < cfg.frames:
            report(_STEPS_PER_SEED * frames // cfg.frames, figures[cfg.eval.metric])

    scores: list[float] = []
    for job in jobs:
        if scores:
            report(_STEPS_PER_SEED * len(scores), statistics.fmean(scores))
        scores.append(_final_score(job, None if scores else on_evaluation))
    return statistics.fmean(scores)


def _final_score(job: Job, on_evaluation: OnEvaluation | None = None) -> float:
    _, score = job.run(on_evaluation)
    if score is None:
        raise UsageError("It has no env to be scored in. Give it an env.id.")
    return score


def _shown(chosen: Mapping[str, Any]) -> str:
    return " ".join(
        f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in chosen.items()
    )


@contextlib.contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            warnings.filterwarnings("ignore", "The reported value is ignored")
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)

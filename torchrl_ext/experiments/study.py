"""An Optuna study whose trials can be stopped, resumed and shared out among machines."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock
import optuna
from optuna.storages import BaseStorage, JournalStorage, RDBStorage, journal
from optuna.trial import TrialState

from torchrl_ext.errors import UsageError, missing_extra
from torchrl_ext.experiments.space import Space

STUDY_FILE = "study.log"

_RANDOM_TRIALS, _UNPRUNED_TRIALS = 8, 4
# Of a first seed's ten evaluations, these come too early to tell.
_UNPRUNED_EVALUATIONS = 3


class Study:
    """`terms` are what makes its trials comparable, so they cannot change."""

    def __init__(
        self, out: Path, url: str | None, space: Space, terms: Mapping[str, Any], prune: bool
    ) -> None:
        self._out, self._url, self._space, self._asking = out, url, space, threading.Lock()
        pruner = optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _UNPRUNED_EVALUATIONS + 1)
        with filelock.FileLock(out / ".study.lock"), _reached(url):
            self.optuna = optuna.create_study(
                storage=_storage(url, out),
                study_name=out.name if url else "study",
                direction="maximize",
                pruner=pruner if prune else optuna.pruners.NopPruner(),
                load_if_exists=True,
            )
            if "terms" not in self.optuna.user_attrs:
                self.optuna.set_user_attr("terms", {k: repr(v) for k, v in terms.items()})
        for key, saved in self.optuna.user_attrs["terms"].items():
            if saved != repr(terms.get(key)):
                raise UsageError(
                    f"The study in {out} has {key} {saved}, not {terms.get(key)!r}. Give the "
                    "changed search another `out`."
                )

    def trials(self, *states: TrialState) -> list[optuna.trial.FrozenTrial]:
        return self.optuna.get_trials(deepcopy=False, states=states or None)

    def folder(self, number: int) -> Path:
        return self._out / "trials" / str(number)

    def refuse_fruitless(self) -> None:
        """If no run left anything, as after a typo, the study goes, so that `out` is free again."""
        if self.trials(TrialState.COMPLETE):
            return
        message = f"No trial of the study in {self._out} has been completed."
        if self.trials(TrialState.RUNNING):
            raise UsageError(f"{message} Run this again when other workers have ended theirs.")
        folders = [self.folder(each.number) for each in self.trials()]
        if self._url or any(any(folder.glob("[!.]*")) for folder in folders):
            raise UsageError(f"{message} Mend the cause, and give another `out` or more trials.")
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folders[0].parent.rmdir()
        (self._out / STUDY_FILE).unlink()
        raise UsageError("No trial could train. Mend the cause above, and run it again.")

    @contextlib.contextmanager
    def next_trial(self, budget: int, first: Mapping[str, Any]) -> Iterator[optuna.Trial | None]:
        """One that was cut short, or a new one while the study has fewer than `budget`."""
        with contextlib.ExitStack() as held:
            with self._asking:
                trial = self._abandoned(held) or self._new(held, budget, first)
            yield trial

    def _abandoned(self, held: contextlib.ExitStack) -> optuna.Trial | None:
        for each in self.trials(TrialState.RUNNING):
            if each.user_attrs.get("claimed") and self.folder(each.number).is_dir():
                with contextlib.suppress(filelock.Timeout):
                    held.enter_context(self._lock(each.number))
                    if self.trials()[each.number].state == TrialState.RUNNING:
                        return optuna.Trial(self.optuna, each._trial_id)
        return None

    def _new(
        self, held: contextlib.ExitStack, budget: int, first: Mapping[str, Any]
    ) -> optuna.Trial | None:
        if len(self.trials()) >= budget:
            return None
        trial = self.optuna.ask()
        # Seeded by its number, a trial is the same however often the study was resumed.
        seed = int.from_bytes(hashlib.sha256(str(trial.number).encode()).digest()[:4])
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=_RANDOM_TRIALS, constant_liar=True
        )
        self.optuna.sampler = optuna.samplers.PartialFixedSampler(
            {} if trial.number else dict(first), sampler
        )
        for key, distribution in self._space.distributions.items():
            trial._suggest(key, distribution)
        self.folder(trial.number).mkdir(parents=True, exist_ok=True)
        held.enter_context(self._lock(trial.number))
        trial.set_user_attr("claimed", True)
        return trial

    def _lock(self, number: int) -> filelock.BaseFileLock:
        return filelock.FileLock(self.folder(number) / ".lock", blocking=False)


def _storage(url: str | None, out: Path) -> BaseStorage:
    if url is None:
        return JournalStorage(journal.JournalFileBackend(str(out / STUDY_FILE)))
    if not url.startswith(("redis://", "rediss://", "unix://")):
        return RDBStorage(url)
    if not importlib.util.find_spec("redis"):
        raise missing_extra("A study in Redis", "redis")
    return JournalStorage(journal.JournalRedisBackend(url, prefix=f"torchrl-ext:{out.name}"))


@contextlib.contextmanager
def _reached(url: str | None) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # Each database's driver has errors of its own.
        if url is None:
            raise
        cause = str(error.__cause__ or error).partition("\n")[0].replace(url, "the URL")
        place = re.sub(r"^.*@", "", re.sub(r"\?\w+=.*", "", url))  # Both can hold a password.
        raise UsageError(f"Cannot open the storage {place}: {cause}") from None

"""What a language model's recipe is given to train with."""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import torch
from omegaconf import DictConfig

from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.graph import Compiler, cpu
from torchrl_ext.llm.agent import FIGURES, LanguageAgent, figures_of, play_held_out
from torchrl_ext.llm.generation import LocalGenerator
from torchrl_ext.llm.hub.client import TrainerClient
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.llm.sources import HubRollouts, OwnRollouts, Rollouts
from torchrl_ext.llm.tasks import Task, make_task
from torchrl_ext.llm.traces import Traces
from torchrl_ext.plain_data import from_config
from torchrl_ext.training.base_run import BaseRun
from torchrl_ext.training.files import PARTIAL, naming_failures
from torchrl_ext.training.loop import Diagnosis, OnEvaluation
from torchrl_ext.training.result import Result
from torchrl_ext.training.subject import Subject
from torchrl_ext.training.update import Update

_REPLACED = ("model/", "published/", "samples.jsonl")  # besides the files of every run


class LanguageRun(BaseRun):
    """The `task`, rollouts of it or from a hub, and the loop. Name it in `@recipe(run=...)`."""

    def __init__(
        self,
        cfg: DictConfig,
        cleanup: contextlib.ExitStack,
        on_evaluation: OnEvaluation | None = None,
    ) -> None:
        if cfg.compile not in ("auto", False):
            raise UsageError("A language model's batches change shape, so it is never compiled.")
        if cfg.task.id is None and cfg.hub.address is None:
            raise UsageError("Name a task, as in task=arithmetic, or a hub with hub.address=.")
        if cfg.eval.metric not in FIGURES:
            raise unknown("eval.metric", cfg.eval.metric, FIGURES)
        super().__init__(cfg, cleanup, on_evaluation)
        self.compiler = Compiler(False, self.device)
        if cfg.threads != "auto":
            torch.set_num_threads(cfg.threads)
        for name in () if cfg.resume else _REPLACED:
            if (self.dir / name).exists():
                raise UsageError(f"out={self.dir} already holds {name}. Choose another folder.")
        self.task = None if cfg.task.id is None else make_task(cfg.task)
        self._traces = Traces(from_config(cfg))
        cleanup.callback(self._traces.close)

    def rollouts(self, model: LanguageModel) -> Rollouts:
        """The model's own, or with `hub.address`, those of the hub's workers."""
        if self.task and self.cfg.hub.address is None:
            return OwnRollouts(self.cfg, self.dir, model, self.task, self._traces)
        client = TrainerClient(self.cfg.hub.address, must_stop=self._must_stop)
        self._cleanup.callback(client.close)
        client.status()  # A wrong address must not cost an evaluation, nor leave a folder.
        return HubRollouts(self.cfg, self.dir, model, client, self._must_stop)

    def rounds(self, rollouts: Rollouts, update: Update, *diagnoses: Diagnosis) -> Iterator[int]:
        """As `Run.rounds`. In each round, `rollouts.batch` is new."""
        subject = _ModelOnTask(self.cfg, self.dir, rollouts, self.task, self._traces)
        return self._start(rollouts, update, subject, diagnoses)

    @classmethod
    def execute(
        cls,
        recipe: Callable[[DictConfig, Self], None],
        cfg: DictConfig,
        on_evaluation: OnEvaluation | None = None,
    ) -> Result:
        return cpu.on_onednn(super().execute)(recipe, cfg, on_evaluation)


class _ModelOnTask(Subject):
    def __init__(
        self, cfg: DictConfig, run_dir: Path, rollouts: Rollouts, task: Task | None, traces: Traces
    ) -> None:
        self._cfg, self._dir, self._rollouts, self._model = cfg, run_dir, rollouts, rollouts.model
        self._task, self._traces, self.evaluates_first = task, traces, task is not None

    def agent(self) -> dict[str, Any]:
        return LanguageAgent.describe(self._model, self._cfg)

    def load_weights(self, weights: Mapping[str, Any]) -> None:
        self._model.load_weights(weights)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._model.refuse_other_origin(state["agent"]["origin"])  # It is the reference, too.

    def evaluate(self, cancelled: Callable[[], bool]) -> dict[str, float] | None:
        if self._task is None:
            return {}
        generator = LocalGenerator(self._model, self._cfg.generation)
        groups = play_held_out(self._task, generator, self._cfg, cancelled, traces=self._traces)
        self._rollouts.samples.add(self._rollouts.frames, groups, "eval")
        return figures_of(groups) if groups else None

    def finish(self) -> None:
        self._rollouts.finish()
        folder, partial = self._dir / "model", self._dir / f"model{PARTIAL}"
        shutil.rmtree(partial, ignore_errors=True)
        with naming_failures(folder):
            self._model.save(partial)
            shutil.rmtree(folder, ignore_errors=True)
            partial.rename(folder)

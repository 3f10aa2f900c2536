"""What every run has, whatever it trains: a folder, a device, seeds and the loop."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Self

from omegaconf import DictConfig

from torchrl_ext import registry
from torchrl_ext.data.source import Supply
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.seeding import seed_everything
from torchrl_ext.training import folder, hardware
from torchrl_ext.training.loop import Diagnosis, Loop, OnEvaluation
from torchrl_ext.training.result import Result
from torchrl_ext.training.subject import Subject
from torchrl_ext.training.update import Update


class BaseRun:
    def __init__(
        self,
        cfg: DictConfig,
        cleanup: contextlib.ExitStack,
        on_evaluation: OnEvaluation | None = None,
    ) -> None:
        self.cfg, self._cleanup, self._on_evaluation = cfg, cleanup, on_evaluation
        self.dir = folder.choose_folder(cfg)
        self.device = hardware.choose_device(cfg.device)
        self.compiler = Compiler(cfg.compile, self.device)
        cleanup.enter_context(hardware.tuned_process(self.device))
        registry.import_modules(cfg.imports)
        seed_everything(cfg.seed)
        self._loop: Loop | None = None

    def _must_stop(self) -> bool:
        return bool(self._loop and self._loop.stop.requested)

    def _start(
        self, source: Supply, update: Update, subject: Subject, diagnoses: Sequence[Diagnosis]
    ) -> Iterator[int]:
        update.follow(source.schedules)
        self._loop = Loop(
            self.cfg,
            self.dir,
            self.compiler,
            source,
            update,
            subject,
            self._cleanup,
            self._on_evaluation,
            diagnoses,
        )
        return iter(self._loop)

    @classmethod
    def execute(
        cls,
        recipe: Callable[[DictConfig, Self], None],
        cfg: DictConfig,
        on_evaluation: OnEvaluation | None = None,
    ) -> Result:
        with contextlib.ExitStack() as cleanup:
            run = cls(cfg, cleanup, on_evaluation)
            recipe(run.cfg, run)
            if run._loop is None:
                raise UsageError("The recipe must call run.fit or loop over run.rounds.")
            return run._loop.finish()

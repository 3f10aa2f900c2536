"""What happens between rounds: logging, evaluating, saving, stopping and resuming."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig

from torchrl_ext.config.folders import resume_hint
from torchrl_ext.config.keys import is_schedule, settings, task_of
from torchrl_ext.config.resume import saved_config
from torchrl_ext.data.collection import RoundAbandonedError
from torchrl_ext.data.source import Supply
from torchrl_ext.errors import Interrupted, NonFiniteError, UsageError, notify
from torchrl_ext.graph import Compiler
from torchrl_ext.seeding import random_state, set_random_state
from torchrl_ext.stopping import StopRequest
from torchrl_ext.training import checkpoints, folder
from torchrl_ext.training.reporter import Reporter
from torchrl_ext.training.result import Result, provenance, write_result
from torchrl_ext.training.subject import Subject
from torchrl_ext.training.update import Update

_LONGEST_UNSAVED_SECONDS = 600

OnEvaluation = Callable[[int, Mapping[str, float]], object]
Diagnosis = Callable[[], Mapping[str, float]]


class Loop:
    """Holds the folder from its start until `cleanup` closes."""

    def __init__(
        self,
        cfg: DictConfig,
        run_dir: Path,
        compiler: Compiler,
        source: Supply,
        update: Update,
        subject: Subject,
        cleanup: contextlib.ExitStack,
        on_evaluation: OnEvaluation | None,
        diagnoses: Sequence[Diagnosis],
    ) -> None:
        self.cfg, self.dir, self.compiler = cfg, run_dir, compiler
        self.source, self.update, self._diagnoses = source, update, diagnoses
        self.subject, self._on_evaluation = subject, on_evaluation
        cleanup.enter_context(folder.claimed(run_dir, cfg))
        self.checkpoints = checkpoints.Checkpoints(run_dir, cfg.checkpoint.keep)
        state = self._restore() if cfg.resume else {}
        random = state.get("random") or random_state()
        self._provenance = provenance()
        self._owes_evaluation = state.get("owes_evaluation", subject.evaluates_first)
        self.evaluation: dict[str, float] = state.get("evaluation", {})
        self.best = self.checkpoints.best_score()
        self.reporter = Reporter(cfg, run_dir, self.frames, state.get("reporter", {}))
        cleanup.push(lambda kind, error, trace: self.reporter.close(error))
        if cfg.resume:
            (run_dir / "result.json").unlink(missing_ok=True)
            folder.write_config(run_dir, cfg)
            self.checkpoints.prune()  # A kill may have cut the last save short.
        self.stop = cleanup.enter_context(StopRequest())
        self._saved = (self.frames if state else -1, time.monotonic())
        self._logged = self.frames
        set_random_state(random)  # last, since restoring or a tracker may have drawn numbers

    @property
    def frames(self) -> int:
        return self.source.frames

    def __iter__(self) -> Iterator[int]:
        total = self.cfg.frames
        log_every, eval_every, save_every = (
            math.ceil(total / parts) if every == "auto" else every
            for every, parts in (
                (self.cfg.log_every, 100),
                (self.cfg.eval.every, 10),
                (self.cfg.checkpoint.every, 10),
            )
        )
        patience = _LONGEST_UNSAVED_SECONDS if self.cfg.checkpoint.every == "auto" else math.inf

        def crossed(interval: int) -> bool:
            return interval > 0 and self.frames // interval > before // interval

        if self._owes_evaluation:
            self._evaluate()
            self._obey_stop()
        while (before := self.frames) < total:
            self.update.set_progress(before / total)
            try:
                with self._saving_on_failure():
                    self.source.advance()
            except RoundAbandonedError:
                self._obey_stop()
            self.evaluation = {}
            yield self.frames
            self.update.refuse_non_finite(self.frames)
            self.reporter.advance(self.frames)
            if self.frames >= total:
                return
            if crossed(eval_every):
                self._evaluate()
            elif crossed(log_every):
                self._log()
            self._obey_stop()
            if crossed(save_every) or time.monotonic() - self._saved[1] > patience:
                self._save()

    def finish(self) -> Result:
        if not self.evaluation:
            self._evaluate()
            self._save()
            if self._owes_evaluation:
                self._obey_stop()
        self.subject.finish()
        self.reporter.draw_curve()
        figures = {
            "eval_return": None,
            **self.evaluation,
            "frames": self.frames,
            "seconds": self.reporter.seconds,
            "updates": self.update.steps,
            "best": self.best,
            "recipe": self.cfg.recipe,
            "env": task_of(self.cfg),
            "seed": self.cfg.seed,
            "device": str(self.compiler.device),
            "threads": torch.get_num_threads(),
            "compile": self.compiler.modes,
        }
        result = write_result(self.dir, figures | self._provenance)
        if self.stop.requested:  # too late to matter to this run, but a sweep must not go on
            raise Interrupted(f"Stopped, after finishing {self.dir}", self.stop.signal_name)
        return result

    def _evaluate(self) -> None:
        self.update.refuse_non_finite(self.frames, weights_too=True)
        self._owes_evaluation = True
        with self._saving_on_failure():
            figures = self.subject.evaluate(lambda: self.stop.requested)
        self.evaluation, self._owes_evaluation = figures or {}, figures is None
        for diagnose in () if self._owes_evaluation else self._diagnoses:
            self.evaluation |= diagnose()
        score = self.evaluation.get(self.cfg.eval.metric)
        if score is not None and (self.best is None or score >= self.best["score"]):
            self.best = {"score": score, "frames": self.frames}
            best = {"agent": self.subject.agent(), "best": self.best}
            checkpoints.write(self.checkpoints.best, best)
        self._log()
        if self._on_evaluation and self.evaluation:
            self._on_evaluation(self.frames, self.evaluation)

    def _log(self) -> None:
        metrics = self.evaluation
        if self._logged != self.frames:
            metrics = self.source.take_metrics() | self.update.take_metrics() | metrics
            metrics |= self.subject.metrics()
        self.reporter.record(self.frames, metrics)
        self._logged = self.frames

    def _obey_stop(self) -> None:
        if self.stop.requested:
            if self._saved[0] != self.frames:
                self._save()
            self.reporter.draw_curve()
            raise Interrupted(
                f"Stopped at frame {self.frames:,}. Go on with {resume_hint(self.dir)}",
                self.stop.signal_name,
            )

    @contextlib.contextmanager
    def _saving_on_failure(self) -> Iterator[None]:
        """An env that fails has not harmed what was learned before, so that is saved."""
        before = self.frames
        try:
            yield
        except RoundAbandonedError:
            raise
        except Exception as error:
            # A NaN in training may have reached the statistics of the env's transforms.
            is_spoiled = isinstance(error, NonFiniteError) and not self._owes_evaluation
            if not is_spoiled and self.frames == before > max(self._saved[0], 0):
                try:
                    self._save()
                    notify(f"Saved frame {before:,}. Go on with {resume_hint(self.dir)}")
                except Exception as second:
                    notify(f"Frame {before:,} could not be saved: {second}")
            raise

    def _save(self) -> None:
        self.update.refuse_non_finite(self.frames, weights_too=True)
        if self._logged != self.frames:  # so that no running sum has to be saved
            self._log()
        self.reporter.log.sync()
        state = {
            "agent": self.subject.agent(),
            "update": self.update.state_dict(),
            "source": self.source.state_dict(),
            **self.subject.state_dict(),
            "random": random_state(),
            "compile": {"setting": self.cfg.compile, "modes": self.compiler.modes},
            "evaluation": self.evaluation,
            "owes_evaluation": self._owes_evaluation,
            "reporter": self.reporter.state_dict(),
        }
        self.checkpoints.save(self.frames, state, self.source.rings)
        self._saved = (self.frames, time.monotonic())

    def _restore(self) -> dict[str, Any]:
        state = self.checkpoints.latest(self.source.rings)
        if state is None:
            if (self.dir / "result.json").exists():
                raise UsageError(f"{self.dir} cannot go on: its checkpoints are gone.")
            notify("The run had saved no checkpoint yet, so it starts again.")
            return {}
        try:
            self.subject.load_weights(state["agent"]["weights"])
        except RuntimeError as error:
            raise UsageError(f"The model has changed since {self.dir} was saved. {error}") from None
        self.subject.load_state_dict(state)
        self.update.load_state_dict(state["update"])
        self.source.load_state_dict(state["source"])
        if state["compile"]["setting"] == self.cfg.compile:
            self.compiler.modes = state["compile"]["modes"]
        self._announce_budget(saved_config(self.dir).frames, self.cfg.frames)
        return state

    def _announce_budget(self, before: int, now: int) -> None:
        if now < min(before, self.frames):
            raise UsageError(f"frames={now} is fewer than the {self.frames:,} already trained.")
        message = f"Going on from frame {self.frames:,} to {now:,}."
        schedules = [key for key, value in settings(self.cfg).items() if is_schedule(value)]
        if schedules and now != before:
            change = f"{'stretches' if now > before else 'shrinks'} from {before:,} to {now:,}"
            message += f" The schedule of {' and '.join(schedules)} {change} frames."
        notify(message)

"""What happens between rounds: logging, evaluating, saving, stopping and resuming."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig
from torchrl.checkpoint import StopOnSignal

from torchrl_ext.data import Source
from torchrl_ext.envs.transforms import load_transform_state
from torchrl_ext.errors import Interrupted, notify
from torchrl_ext.graph import Compiler
from torchrl_ext.seeding import random_state, set_random_state
from torchrl_ext.training import checkpoints, folder
from torchrl_ext.training.agent import describe_agent
from torchrl_ext.training.evaluation import Evaluator
from torchrl_ext.training.reporter import Reporter
from torchrl_ext.training.result import Result, write_result
from torchrl_ext.training.update import Update

_LONGEST_UNSAVED_SECONDS = 600


class Loop:
    """Holds the folder from its start until `cleanup` closes."""

    def __init__(
        self,
        cfg: DictConfig,
        run_dir: Path,
        compiler: Compiler,
        source: Source,
        update: Update,
        evaluator: Evaluator,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.cfg, self.dir, self.compiler = cfg, run_dir, compiler
        self.source, self.update = source, update
        self.collection, self.evaluator = source.collection, evaluator
        cleanup.enter_context(folder.claimed(run_dir, cfg))
        self.checkpoints = checkpoints.Checkpoints(run_dir, cfg.checkpoint.keep)
        state = self._restore() if cfg.resume else {}
        self.evaluation: dict[str, float] = state.get("evaluation", {})
        self.best = self._best_on_disk()
        self.reporter = Reporter(
            cfg, run_dir, self.frames, state.get("seconds", 0.0), state.get("tracker_id")
        )
        cleanup.push(lambda kind, *_: self.reporter.close(succeeded=kind is None))
        self.stop = cleanup.enter_context(StopOnSignal(on_request=_announce_stop))
        self._saved = (self.frames if state else -1, time.monotonic())
        self._logged = self.frames
        if state:  # last, since restoring the rest may have drawn random numbers
            set_random_state(state["random"])

    @property
    def frames(self) -> int:
        return self.collection.frames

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

        while (before := self.frames) < total:
            self.update.set_progress(before / total)
            self.source.advance()
            self.evaluation = {}
            yield self.frames
            self.update.refuse_non_finite(self.frames)
            self.reporter.advance(self.frames)
            if self.frames >= total:
                return
            if crossed(eval_every):
                self._evaluate()
            if self.evaluation or crossed(log_every):
                self._log()
            self._obey_stop()
            if crossed(save_every) or time.monotonic() - self._saved[1] > patience:
                self._save()

    def finish(self) -> Result:
        if not self.evaluation:
            self._evaluate()
            self._log()
            self._save()
            if not self.evaluation:
                self._obey_stop()
        self.reporter.draw_curve()
        figures = {
            **self.evaluation,
            "frames": self.frames,
            "seconds": self.reporter.seconds,
            "updates": self.update.steps,
            "best": self.best,
            "recipe": self.cfg.recipe,
            "env": self.cfg.env.id,
            "seed": self.cfg.seed,
            "device": str(self.compiler.device),
            "threads": torch.get_num_threads(),
            "compile": self.compiler.modes,
        }
        return write_result(self.dir, figures)

    def _evaluate(self) -> None:
        self.update.refuse_non_finite(self.frames, weights_too=True)
        transforms = self.collection.transform_state()
        self.evaluation = self.evaluator(transforms, lambda: self.stop.requested)
        score = self.evaluation.get(self.cfg.eval.metric)
        if score is not None and (self.best is None or score >= self.best["score"]):
            self.best = {"score": score, "frames": self.frames}
            checkpoints.write(self.checkpoints.best, {"agent": self._agent(), "best": self.best})

    def _log(self) -> None:
        metrics = self.collection.take_metrics() | self.update.take_metrics()
        self.reporter.record(self.frames, metrics | self.evaluation)
        self._logged = self.frames

    def _obey_stop(self) -> None:
        if self.stop.requested:
            if self._saved[0] != self.frames:
                self._save()
            self.reporter.draw_curve()
            raise Interrupted(
                f"Stopped at frame {self.frames:,}. Go on with resume={self.dir}",
                self.stop.signal_name,
            )

    def _agent(self) -> dict[str, Any]:
        transforms = self.collection.transform_state()
        return describe_agent(self.collection.policy, self.collection.env, transforms, self.cfg)

    def _save(self) -> None:
        self.update.refuse_non_finite(self.frames, weights_too=True)
        if self._logged != self.frames:  # so that no running sum has to be saved
            self._log()
        self.reporter.log.sync()
        state = {
            "agent": self._agent(),
            "update": self.update.state_dict(),
            "source": self.source.state_dict(),
            "random": random_state(),
            "compile": {"setting": self.cfg.compile, "modes": self.compiler.modes},
            "evaluation": self.evaluation,
            "seconds": self.reporter.seconds,
            "tracker_id": self.reporter.tracker.run_id,
        }
        self.checkpoints.save(self.frames, state, self.source.rings)
        self._saved = (self.frames, time.monotonic())

    def _restore(self) -> dict[str, Any]:
        state = self.checkpoints.latest(self.source.rings) or {}
        if state:
            self.collection.policy.load_state_dict(state["agent"]["weights"])
            load_transform_state(self.collection.env, state["agent"]["transform_state"])
            self.update.load_state_dict(state["update"])
            self.source.load_state_dict(state["source"])
            if state["compile"]["setting"] == self.cfg.compile:
                self.compiler.modes = state["compile"]["modes"]
        else:
            notify("The run had saved no checkpoint yet, so it starts again.")
        folder.write_config(self.dir, self.cfg)
        if self.frames < self.cfg.frames:
            (self.dir / "result.json").unlink(missing_ok=True)
        return state

    def _best_on_disk(self) -> dict[str, float] | None:
        with contextlib.suppress(checkpoints.DamagedFileError):
            return checkpoints.read(self.checkpoints.best)["best"]
        return None


def _announce_stop(signal_name: str) -> None:
    # Not `notify`: the signal may have arrived while the progress bar held its lock.
    print(f"\n{signal_name}: saving after this round. A second one stops at once.", file=sys.stderr)

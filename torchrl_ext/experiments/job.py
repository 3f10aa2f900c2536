"""One run of many, which is done at most once however often it is asked for."""

from __future__ import annotations

import contextlib
import shlex
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from torchrl_ext.config.keys import essentials
from torchrl_ext.config.overrides import quoted
from torchrl_ext.config.resume import saved_config
from torchrl_ext.config.rules import left_open
from torchrl_ext.definitions import Definitions
from torchrl_ext.errors import Interrupted, UsageError
from torchrl_ext.recipes import Target

if TYPE_CHECKING:
    from torchrl_ext.training.loop import OnEvaluation
    from torchrl_ext.training.result import Result


class Job:
    """It can be pickled, and takes along the envs and models that `definitions` names."""

    def __init__(
        self, target: Target, overrides: Sequence[str], folder: Path, definitions: Definitions
    ) -> None:
        self._definitions = definitions
        self.target, self.overrides, self.folder = target, overrides, folder

    def run(self, on_evaluation: OnEvaluation | None = None) -> tuple[Result, float | None]:
        """Start the run, go on with it or read it. The number is its `eval.metric`, if any."""
        from torchrl_ext.training.result import Result

        if not self.folder.parent.is_dir():
            raise UsageError(
                f"This machine lacks {self.folder.parent}. Put `out` on shared storage."
            )
        cfg = self.target.configure(*self.overrides, f"out={quoted(self.folder)}")
        if (self.folder / "config.yaml").exists():
            self._refuse_changed(cfg)
            cfg.resume = str(self.folder)
        is_finished = cfg.resume and (self.folder / "result.json").exists()
        result = Result.read(self.folder) if is_finished else self.target.start(cfg, on_evaluation)
        return result, result.summary.get(cfg.eval.metric)

    def _refuse_changed(self, cfg: DictConfig) -> None:
        wanted, found_by_run = essentials(cfg), left_open(cfg)
        for key, saved in essentials(saved_config(self.folder)).items():
            if key not in found_by_run and wanted.get(key) != saved:
                raise UsageError(
                    f"{self.folder} holds a run whose {key} was {saved!r}, not "
                    f"{wanted.get(key)!r}. Give the changed sweep another `out`."
                )


@contextlib.contextmanager
def resumable(out: Path) -> Iterator[None]:
    """A stop says how to go on with all the jobs, and not with the one that it reached."""
    try:
        yield
    except Interrupted as stop:
        stop.args = (f"Stopped. To go on, run it again with {shlex.quote(f'out={out}')}",)
        raise


def cause_of(error: Exception) -> str:
    """A mistake needs only its message. An error in the user's code keeps its traceback."""
    if isinstance(error, UsageError):
        return str(error)
    return "\n" + "".join(traceback.format_exception(error))

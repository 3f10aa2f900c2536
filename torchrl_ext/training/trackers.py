"""W&B, TensorBoard and MLflow. They get a copy of `metrics.csv`'s rows, with frames as the step."""

from __future__ import annotations

import importlib.util
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchrl_ext.config.keys import flatten
from torchrl_ext.errors import UsageError, missing_extra, notify


class Tracker:
    """The local logger, which adds nothing to the run's own files.

    `run_id` is what a run that resumes from `frames` passes back, to go on with the same record.
    """

    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_id: str | None, frames: int
    ) -> None:
        self.run_id = run_id

    def log(self, frames: int, metrics: Mapping[str, float]) -> None:
        pass

    def close(self, error: BaseException | None) -> None:
        pass


class _Wandb(Tracker):
    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_id: str | None, frames: int
    ) -> None:
        import wandb

        options = {"project": config["logger"]["project"], "name": run_dir.name, "dir": run_dir}
        if run_id:
            options |= {"id": run_id, "resume": "allow"}
        options |= config["logger"]["kwargs"]
        self._run = wandb.init(config=dict(config), reinit="create_new", **options)
        # W&B drops rows whose own step goes back, as it does after a resume.
        self._run.define_metric("*", step_metric="frames")
        self.run_id = self._run.id

    def log(self, frames: int, metrics: Mapping[str, float]) -> None:
        self._run.log({"frames": frames, **metrics})

    def close(self, error: BaseException | None) -> None:
        self._run.finish(exit_code=0 if error is None else 1)


class _TensorBoard(Tracker):
    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_id: str | None, frames: int
    ) -> None:
        from torch.utils.tensorboard import SummaryWriter

        options = {"log_dir": str(run_dir / "tensorboard"), **config["logger"]["kwargs"]}
        # `purge_step` hides what a killed run logged after its last checkpoint.
        self.run_id, self._writer = None, SummaryWriter(purge_step=frames + 1, **options)

    def log(self, frames: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, frames)
        self._writer.flush()

    def close(self, error: BaseException | None) -> None:
        self._writer.close()


class _MLflow(Tracker):
    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_id: str | None, frames: int
    ) -> None:
        import mlflow

        logging.getLogger("alembic").setLevel(logging.WARNING)
        self._mlflow, self._client = mlflow, mlflow.MlflowClient(**config["logger"]["kwargs"])
        if run_id is None:
            project = config["logger"]["project"]
            found = self._client.get_experiment_by_name(project)
            experiment = found.experiment_id if found else self._client.create_experiment(project)
            run_id = self._client.create_run(experiment, run_name=run_dir.name).info.run_id
            settings = [mlflow.entities.Param(k, str(v)) for k, v in flatten(config).items()]
            self._client.log_batch(run_id, params=settings)
        else:
            self._client.update_run(run_id, status="RUNNING")
        self.run_id = run_id

    def log(self, frames: int, metrics: Mapping[str, float]) -> None:
        now = self._mlflow.utils.time.get_current_time_millis()
        rows = [self._mlflow.entities.Metric(k, v, now, frames) for k, v in metrics.items()]
        self._client.log_batch(self.run_id, metrics=rows)

    def close(self, error: BaseException | None) -> None:
        failure = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        self._client.set_terminated(self.run_id, "FINISHED" if error is None else failure)


_TRACKERS = {"local": Tracker, "wandb": _Wandb, "tensorboard": _TensorBoard, "mlflow": _MLflow}


class GuardedTracker(Tracker):
    """The configured tracker. It must start, but after that no failure of it stops training."""

    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_id: str | None, frames: int
    ) -> None:
        self._name, self._failed = config["logger"]["name"], False
        if self._name in ("tensorboard", "mlflow") and not importlib.util.find_spec(self._name):
            raise missing_extra(f"logger={self._name}", self._name)
        try:
            self._tracker = _TRACKERS[self._name](config, run_dir, run_id, frames)
        except Exception as error:
            raise UsageError(f"logger={self._name} could not start: {error}") from None
        self.run_id = self._tracker.run_id

    def log(self, frames: int, metrics: Mapping[str, float]) -> None:
        self._attempt(self._tracker.log, frames, metrics)

    def close(self, error: BaseException | None) -> None:
        self._attempt(self._tracker.close, error)

    def _attempt(self, call: Any, *arguments: Any) -> None:
        try:
            call(*arguments)
        except Exception as error:
            if not self._failed:
                notify(f"logger={self._name} failed ({error}). metrics.csv still gets every row.")
            self._failed = True

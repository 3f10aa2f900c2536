"""W&B, TensorBoard and MLflow. They get a copy of `metrics.csv`'s rows, with frames as the step."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchrl_ext.config.keys import essentials, flatten
from torchrl_ext.errors import notify

_SECONDS_TO_CONNECT, SECONDS_TO_FINISH = 30, 120


class Tracker:
    """`run_id` is what a run that resumes from `frames` passes back, to go on with one record."""

    run_id: str | None
    takes_files = False

    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_id: str | None, frames: int
    ) -> None:
        raise NotImplementedError

    def log(self, frames: int, metrics: Mapping[str, float]) -> None:
        raise NotImplementedError

    def attach(self, frames: int, agent: Path, video: Path | None) -> None:
        """Called at the end of a finished run, if it `takes_files`."""

    def close(self, error: BaseException | None) -> None:
        raise NotImplementedError


def setting_of(config: Mapping[str, Any]) -> str:
    """A name that the seeds of one setting share."""
    own = sorted((key, str(value)) for key, value in essentials(config).items() if key != "seed")
    digest = hashlib.sha256(repr(own).encode()).hexdigest()[:6]
    subject = config["env" if "env" in config else "task"]
    return f"{config['recipe']}-{subject['id']}"[:100] + f"-{digest}"


def group_of(config: Mapping[str, Any]) -> str:
    """The run's group in W&B. A worker's config has its trainer's `group`."""
    of_trainer = "env" not in config and config.get("group")
    return str(config["logger"]["kwargs"].get("group") or of_trainer or setting_of(config))


def _shared(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the keys where passwords and API keys go."""
    private = {"logger": "kwargs", "ray": "runtime_env"}
    return dict(config) | {
        section: {key: value for key, value in config[section].items() if key != hidden}
        for section, hidden in private.items()
        if section in config
    }


class _Wandb(Tracker):
    takes_files = True

    def __init__(
        self, config: Mapping[str, Any], run_dir: Path, run_id: str | None, frames: int
    ) -> None:
        import wandb

        options = {"project": config["logger"]["project"], "name": run_dir.name, "dir": run_dir}
        options |= {"group": group_of(config), "config": _shared(config), "reinit": "create_new"}
        if run_id:
            options |= {"id": run_id, "resume": "allow"}
        options |= config["logger"]["kwargs"]
        patience = {"init_timeout": _SECONDS_TO_CONNECT, "finish_timeout": SECONDS_TO_FINISH}
        options["settings"] = patience | options.get("settings", {})
        try:
            self._run = wandb.init(**options)
        except wandb.Error as error:
            self._run = wandb.init(**options | {"mode": "offline"})
            cause = str(error).splitlines()[0]
            notify(f"W&B logs offline, for `wandb sync` to upload, because: {cause}")
        # W&B drops rows whose own step goes back, as it does after a resume.
        self._run.define_metric("*", step_metric="frames")
        self._wandb, self.run_id = wandb, self._run.id

    def log(self, frames: int, metrics: Mapping[str, Any]) -> None:
        self._run.log({"frames": frames, **metrics})

    def attach(self, frames: int, agent: Path, video: Path | None) -> None:
        artifact = self._wandb.Artifact(f"agent-{self.run_id}", "model")
        artifact.add_file(str(agent), "agent.pt")
        self._run.log_artifact(artifact)
        if video:
            self.log(frames, {"video": self._wandb.Video(str(video), format="mp4")})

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
            sent = flatten(_shared(config))
            settings = [mlflow.entities.Param(k, str(v)) for k, v in sent.items()]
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


TRACKERS = {"wandb": _Wandb, "tensorboard": _TensorBoard, "mlflow": _MLflow}

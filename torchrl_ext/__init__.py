"""Short, right and fast reinforcement-learning recipes on TorchRL."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from torchrl_ext.errors import NonFiniteError, UsageError
from torchrl_ext.registry import register_env, register_model, register_task

if TYPE_CHECKING:
    from torchrl_ext.datasets import load_dataset
    from torchrl_ext.deploy import export
    from torchrl_ext.experiments.grid import sweep
    from torchrl_ext.experiments.tuning import tune
    from torchrl_ext.launch import recipe
    from torchrl_ext.recipes import train
    from torchrl_ext.reports import report
    from torchrl_ext.training.agent import Agent, load
    from torchrl_ext.training.recording import record
    from torchrl_ext.training.result import Result
    from torchrl_ext.training.scoring import evaluate
    from torchrl_ext.training.video import record_video as video

__all__ = [
    "Agent",
    "NonFiniteError",
    "Result",
    "UsageError",
    "evaluate",
    "export",
    "load",
    "load_dataset",
    "recipe",
    "record",
    "register_env",
    "register_model",
    "register_task",
    "report",
    "sweep",
    "train",
    "tune",
    "video",
]

# Importing torch takes seconds, which `torchrl-ext list` should not wait for.
_LAZY = {
    "recipe": "launch",
    "train": "recipes",
    "sweep": "experiments.grid",
    "tune": "experiments.tuning",
    "record": "training.recording",
    "load_dataset": "datasets",
    "report": "reports",
    "export": "deploy",
    "video": "training.video:record_video",
    "Agent": "training.agent",
    "load": "training.agent",
    "evaluate": "training.scoring",
    "Result": "training.result",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module, _, attribute = _LAZY[name].partition(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute or name)

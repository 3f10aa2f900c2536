"""The values that `wandb agent` has chosen for this process."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from torchrl_ext.config.keys import settings
from torchrl_ext.config.overrides import spelt


def overrides() -> list[str]:
    chosen = _chosen()
    lines = [f"{key}={spelt(value)}" for key, value in settings(chosen).items()]
    return [*lines, "logger.name=wandb"] if chosen else []


def without_its_flags(argv: Sequence[str]) -> list[str]:
    """The agent repeats its values there as Python prints them, which Hydra would misread."""
    chosen = _chosen()
    return [word for word in argv if word.lstrip("-+").partition("=")[0] not in chosen]


def _chosen() -> dict[str, Any]:
    if not (path := os.environ.get("WANDB_SWEEP_PARAM_PATH")):
        return {}
    content = yaml.safe_load(Path(path).read_bytes())
    return {key: entry["value"] for key, entry in content.items() if key != "wandb_version"}

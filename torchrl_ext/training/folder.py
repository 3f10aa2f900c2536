"""Claiming a run's folder, so that no run overwrites or shares another's."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock
from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.folders import RUN_FILES, made_for_use, new_folder, refuse_taken
from torchrl_ext.config.keys import task_of
from torchrl_ext.errors import UsageError
from torchrl_ext.training.files import naming_failures, write_text


def choose_folder(cfg: DictConfig) -> Path:
    folder = Path(cfg.resume or cfg.out or new_folder(f"{cfg.recipe}-{task_of(cfg) or 'dataset'}"))
    folder = folder.expanduser().absolute()
    if not cfg.resume:
        with naming_failures(folder):
            refuse_taken(folder)
    return folder


@contextlib.contextmanager
def claimed(folder: Path, cfg: DictConfig) -> Iterator[None]:
    """Hold the folder's lock. A new run that fails before it has logged leaves nothing behind."""
    with contextlib.ExitStack() as cleanup:
        cleanup.enter_context(made_for_use(folder, [".lock"]))
        with naming_failures(folder):
            try:
                cleanup.enter_context(filelock.FileLock(folder / ".lock", blocking=False))
            except filelock.Timeout:
                raise UsageError(f"Another process is training in {folder}.") from None
        if not cfg.resume:
            refuse_taken(folder)
            cleanup.callback(_drop_config_if_unused, folder)
            write_config(folder, cfg)
        yield


def _drop_config_if_unused(folder: Path) -> None:
    if [name for name in RUN_FILES if (folder / name).exists()] == ["config.yaml"]:
        (folder / "config.yaml").unlink()


def write_config(folder: Path, cfg: DictConfig) -> None:
    saved = OmegaConf.merge(cfg, {"out": None, "resume": None})
    write_text(folder / "config.yaml", OmegaConf.to_yaml(saved, resolve=True))

"""Claiming a run's folder, so that no run overwrites or shares another's."""

from __future__ import annotations

import contextlib
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import filelock
from omegaconf import DictConfig, OmegaConf

from torchrl_ext.errors import UsageError
from torchrl_ext.training.files import naming_failures, write_text

_RUN_FILES = ("config.yaml", "metrics.csv", "result.json", "curve.png", "checkpoints")


def choose_folder(cfg: DictConfig) -> Path:
    if cfg.resume or cfg.out:
        folder = Path(str(cfg.resume or cfg.out)).expanduser().absolute()
    else:
        name = re.sub(r"[^\w.-]+", "_", f"{cfg.recipe}-{cfg.env.id}")
        stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        folder = Path("runs", f"{name}-{stamp}").absolute()
    if not cfg.resume:
        _refuse_taken(folder)
    return folder


def _refuse_taken(folder: Path) -> None:
    if taken := [name for name in _RUN_FILES if (folder / name).exists()]:
        raise UsageError(
            f"out={folder} already holds {taken[0]}. Choose another folder, or go on with that "
            f"run by resume={folder}"
        )


@contextlib.contextmanager
def claimed(folder: Path, cfg: DictConfig) -> Iterator[None]:
    """Hold the folder's lock. A new run that fails before it has logged leaves nothing behind."""
    existed = folder.exists()
    lock = filelock.FileLock(folder / ".lock", blocking=False)
    with naming_failures(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"Another process is training in {folder}.") from None
    try:
        if not cfg.resume:
            _refuse_taken(folder)
            write_config(folder, cfg)
        try:
            yield
        except BaseException:
            if not cfg.resume and not any((folder / name).exists() for name in _RUN_FILES[1:]):
                (folder / "config.yaml").unlink(missing_ok=True)
                if not existed and {path.name for path in folder.iterdir()} <= {".lock"}:
                    shutil.rmtree(folder, ignore_errors=True)
            raise
    finally:
        lock.release()


def write_config(folder: Path, cfg: DictConfig) -> None:
    saved = OmegaConf.merge(cfg, {"out": None, "resume": None})
    write_text(folder / "config.yaml", OmegaConf.to_yaml(saved, resolve=True))

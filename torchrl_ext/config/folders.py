"""Where a run or a sweep may write."""

from __future__ import annotations

import contextlib
import re
import secrets
import shlex
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from torchrl_ext.errors import UsageError

RUN_FILES = ("config.yaml", "metrics.csv", "result.json", "curve.png", "checkpoints")
SWEEP_FILE = "multirun.yaml"


def new_folder(name: str) -> Path:
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    return Path("runs", re.sub(r"[^\w.-]+", "_", f"{name[:100]}-{stamp}"))


def resume_hint(folder: Path) -> str:
    return shlex.quote(f"resume={folder}")


def refuse_taken(folder: Path, by_sweep: bool = False) -> None:
    """Refuse a folder that is not free to be taken by a new run, or `by_sweep`."""
    if folder.is_file():
        raise UsageError(f"out={folder} is a file. Choose a folder.")
    if not by_sweep and (folder / SWEEP_FILE).exists():
        raise UsageError(f"out={folder} already holds a sweep. Choose another folder.")
    if taken := [name for name in RUN_FILES if (folder / name).exists()]:
        raise UsageError(
            f"out={folder} already holds {taken[0]}. Choose another folder, or go on with that "
            f"run by {resume_hint(folder)}"
        )


@contextlib.contextmanager
def made_for_use(folder: Path, first_files: Collection[str]) -> Iterator[None]:
    """Make the folder. If it is new and gets nothing beyond its `first_files`, remove it again."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Could not make the folder {folder}: {error.strerror}.") from None
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # A parent that holds something else stays.
            if made and all(file.name in first_files for file in folder.iterdir()):
                for name in first_files:
                    (folder / name).unlink(missing_ok=True)
                for path in made:
                    path.rmdir()

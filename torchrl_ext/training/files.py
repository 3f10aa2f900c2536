"""Writes that a crash or a full disk cannot leave half done."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from torchrl_ext.errors import UsageError

PARTIAL = ".partial"


@contextlib.contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"Could not write {path}: {error.strerror or error}.") from None
    except Exception as error:  # Libraries written in Rust, such as safetensors, raise no OSError.
        if not (code := re.search(r"\(os error (\d+)\)", str(error))):
            raise
        raise UsageError(f"Could not write {path}: {os.strerror(int(code[1]))}.") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[Any]]:
    """A binary file that takes the place of `path` only once all of it is on disk."""
    partial = path.with_name(path.name + PARTIAL)
    try:
        with naming_failures(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            _sync_folder(path.parent)
    finally:
        with contextlib.suppress(OSError):  # It must not hide why the write failed.
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

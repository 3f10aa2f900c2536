"""A run's `checkpoints/` folder. `docs/runs.md` describes the format."""

from __future__ import annotations

import contextlib
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any, Literal

import torch

from torchrl_ext.data.ring import Ring
from torchrl_ext.errors import UsageError, notify, unknown
from torchrl_ext.plain_data import pack, unpack
from torchrl_ext.training.files import PARTIAL, replacing

FORMAT = 1
_SEGMENT_BYTES = 256 << 20

Which = Literal["last", "best"]
Segments = dict[str, list[tuple[int, int]]]


class DamagedFileError(UsageError):
    pass


def write(path: Path, content: Mapping[Any, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save({"format": FORMAT, "content": pack(content)}, file)
        except RuntimeError as error:  # Torch's writer hides a full disk behind its own error.
            raise error.__context__ or error from None


def read(path: Path) -> dict[Any, Any]:
    """Only tensors and built-in containers come out, so no code from the file runs."""
    try:
        with _verified(path) as file:
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise DamagedFileError(
            f"{path} holds more than plain data, so it was not opened."
        ) from None
    if not isinstance(saved, dict) or not isinstance(saved.get("format"), int):
        raise DamagedFileError(f"{path} is not a torchrl-ext checkpoint.")
    if saved["format"] > FORMAT:
        raise UsageError(
            f"{path} has format {saved['format']}, and this version of torchrl-ext reads up to "
            f"{FORMAT}. Upgrade torchrl-ext."
        )
    return unpack(saved["content"])


@contextlib.contextmanager
def _verified(path: Path) -> Iterator[IO[bytes]]:
    """Opened once, since a run that is still training may delete it at any moment."""
    with contextlib.ExitStack() as cleanup:
        try:
            file = cleanup.enter_context(path.open("rb"))
            with zipfile.ZipFile(file) as archive:
                intact = archive.testzip() is None  # `torch.load` does not check the checksums.
        except PermissionError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        except Exception:  # Which error comes depends on the byte that changed.
            intact = False
        if not intact:
            raise DamagedFileError(f"{path} is missing or damaged.")
        file.seek(0)
        yield file


class Checkpoints:
    """The newest `keep` states of a run, its best agent, and the replay rows that they need.

    Replay is stored as segments that never change. A checkpoint writes only the rows added
    since the one before, and lists the segments that it needs.
    """

    def __init__(self, run_dir: Path, keep: int = 2) -> None:
        self.dir, self._keep = run_dir / "checkpoints", keep
        self.best = self.dir / "best.pt"
        self._segments: Segments = {}
        self._needs: dict[Path, Segments] = {}

    def paths(self) -> list[Path]:
        """Newest first."""
        numbered = (path for path in self.dir.glob("*.pt") if path.stem.isdecimal())
        return sorted(numbered, key=lambda path: int(path.stem), reverse=True)

    def save(self, frames: int, state: Mapping[str, Any], rings: Mapping[str, Ring]) -> None:
        segments = {name: self._save_new_rows(name, ring) for name, ring in rings.items()}
        path = self.dir / f"{frames}.pt"
        write(path, {**state, "segments": segments})
        self._segments = self._needs[path] = segments
        self.prune()

    def latest(self, rings: Mapping[str, Ring] | None = None) -> dict[str, Any] | None:
        """The newest state that is whole, or None before the first. Refills `rings` from it."""
        paths = self.paths()
        for position, path in enumerate(paths):
            try:
                state = read(path)
                self._refill(rings or {}, state["segments"])
            except DamagedFileError as error:
                if self.paths() != paths:  # A run that is still training has moved on.
                    return self.latest(rings)
                if path == paths[-1]:
                    raise DamagedFileError(f"{error} No earlier checkpoint is left.") from None
                notify(f"{error} Using the checkpoint before it.")
                continue
            if rings is not None:
                for damaged in paths[:position]:
                    damaged.replace(damaged.with_suffix(".damaged"))
                self._segments = self._needs[path] = state["segments"]
            return state
        return None

    def must_fall_back(self) -> bool:
        """Whether the newest state is damaged, and there is one before it."""
        try:
            if len(paths := self.paths()) > 1:
                with _verified(paths[0]):
                    pass
        except DamagedFileError:
            return True
        return False

    def best_score(self) -> dict[str, float] | None:
        try:
            return read(self.best)["best"] if self.best.exists() else None
        except DamagedFileError as error:
            notify(f"{error} The next evaluation's agent takes its place.")
            return None

    def _refill(self, rings: Mapping[str, Ring], segments: Segments) -> None:
        for name, ring in rings.items():
            ring.written = 0
            for first, end in segments.get(name, ()):
                ring.written = first
                ring.append(read(self._file(name, first, end)))

    def _save_new_rows(self, name: str, ring: Ring) -> list[tuple[int, int]]:
        segments = [span for span in self._segments.get(name, []) if span[1] > ring.oldest]
        row_bytes = sum(column[0].nbytes for column in ring.columns.values())
        most = max(_SEGMENT_BYTES // max(row_bytes, 1), 1)
        for first in range(segments[-1][1] if segments else ring.oldest, ring.written, most):
            end = min(first + most, ring.written)
            write(self._file(name, first, end), ring.rows(first, end))
            segments.append((first, end))
        return segments

    def _file(self, name: str, first: int, end: int) -> Path:
        return self.dir / "replay" / f"{Path(name).name}-{int(first)}-{int(end)}.pt"

    def _files(self, segments: Segments) -> Iterator[Path]:
        return (self._file(name, *span) for name, spans in segments.items() for span in spans)

    def prune(self) -> None:
        paths = self.paths()
        for path in paths[self._keep :]:
            path.unlink()
        self._needs = {path: self._segments_of(path) for path in paths[: self._keep]}
        needed = {file for segments in self._needs.values() for file in self._files(segments)}
        for file in {*self.dir.glob("replay/*.pt"), *self.dir.rglob(f"*{PARTIAL}")} - needed:
            file.unlink()

    def _segments_of(self, path: Path) -> Segments:
        try:
            return self._needs[path] if path in self._needs else read(path)["segments"]
        except DamagedFileError:
            return {}


def open_run(path: Path | str, which: Which = "last", text_too: bool = False) -> dict[str, Any]:
    """A checkpoint that holds an `agent`, from a run's folder or from its own file."""
    path = Path(path).expanduser()
    if which not in ("last", "best"):
        raise unknown("checkpoint", which, ("last", "best"))
    stored = Checkpoints(path)
    if path.is_file():
        state = read(path)
    elif which == "best":
        state = read(stored.best) if stored.best.exists() else {}
    else:
        state = stored.latest() or {}
    if "agent" not in state:
        raise UsageError(f"{path} holds no {which} checkpoint.")
    if "text_agent" in state["agent"] and not text_too:
        raise UsageError(
            f"{path} holds a language model, which acts in no env. Use tx.load, or give a "
            "finished run's model/ folder to transformers."
        )
    return state

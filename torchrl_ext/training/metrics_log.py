"""`metrics.csv`: one row per logged frame count."""

from __future__ import annotations

import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path

from torchrl_ext.errors import UsageError
from torchrl_ext.training.files import naming_failures, write_text


def read_rows(path: Path) -> list[dict[str, str]]:
    if not path.exists():
        return []
    # A power cut may have left zeros, and a kill half a line, after the last checkpoint's rows.
    text = path.read_text(encoding="utf-8-sig", errors="replace").partition("\0")[0]
    rows = list(csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1])))
    if not all(None not in row and row.get("frames", "").isdecimal() for row in rows):
        raise UsageError(
            f"{path} is not as the run wrote it: commas, a header, and a frame count in each row. "
            "Mend it, or move it away to go on without its rows."
        )
    return rows


class MetricsLog:
    def __init__(self, path: Path, up_to_frames: int) -> None:
        """Keeps the rows up to `up_to_frames`. A resumed run will log the later ones again."""
        self.path = path
        self._columns, self._last = ["frames"], -1
        if path.exists():
            self._rewrite(
                [row for row in read_rows(self.path) if int(row["frames"]) <= up_to_frames]
            )

    def add(self, frames: int, metrics: Mapping[str, float]) -> None:
        row = {"frames": str(frames)} | {name: f"{value:.10g}" for name, value in metrics.items()}
        if frames == self._last:
            *rows, last = read_rows(self.path)
            self._rewrite([*rows, last | row])
        elif self._last < 0 or not row.keys() <= set(self._columns):
            self._rewrite([*read_rows(self.path), row])
        else:
            with naming_failures(self.path), self.path.open("a", encoding="utf-8") as file:
                csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)
            self._last = frames

    def sync(self) -> None:
        """Put the rows on disk, before a checkpoint that counts on them."""
        with naming_failures(self.path), self.path.open("ab") as file:
            os.fsync(file.fileno())

    def _rewrite(self, rows: list[dict[str, str]]) -> None:
        self._columns = list(dict.fromkeys(["frames", *(name for row in rows for name in row)]))
        self._last = int(rows[-1]["frames"]) if rows else -1
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self.path, text.getvalue())

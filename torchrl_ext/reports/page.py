"""`report`: the page, and the files beside it."""

from __future__ import annotations

import base64
import io
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from torchrl_ext.errors import UsageError
from torchrl_ext.reports import figures, grouping, tables
from torchrl_ext.reports.comparison import Comparison
from torchrl_ext.reports.runs import FINISHED, StoredRun, find_runs

PAGE, FILES = "report.html", "report_files"
_MARK = '<meta name="generator" content="torchrl-ext">'
_FIGURES = ("scores", "curves_frames", "curves_seconds", "profiles", "improvement")
_MOST_DRAWN = 30


@dataclass(frozen=True)
class Report:
    path: Path
    """The page. The figures and tables are in `report_files/` beside it."""
    table: pd.DataFrame = field(repr=False)
    """One row for each task and setting."""
    runs: pd.DataFrame = field(repr=False)
    """One row for each run that was found."""
    figures: dict[str, Figure] = field(repr=False)
    notes: list[str] = field(repr=False)
    _body: str = field(repr=False)

    def _repr_html_(self) -> str:
        return self._body


def report(
    *dirs: Path | str,
    metric: str | None = None,
    frames: int | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    by: Sequence[str] | str = (),
    top: int = 10,
    out: Path | str | None = None,
) -> Report:
    """Compare the runs under `dirs`, and write `report.html` in `out` or else the first of them.

    `metric` is the figure to compare, and `frames` the count at which to read it in place of each
    run's end. `ranges` gives a task the scores that count as 0 and 1. `by` names keys that tell
    settings apart though they normally do not. Figures show the `top` settings.
    """
    if not dirs:
        raise UsageError("Name at least one folder of runs.")
    if not 1 <= top <= _MOST_DRAWN:
        raise UsageError(f"top must be from 1 to {_MOST_DRAWN}, not {top}.")
    if frames is not None and frames < 1:
        raise UsageError(f"frames must be positive, not {frames}.")
    folders = [Path(folder).expanduser() for folder in dirs]
    runs = find_runs(folders)
    if not (readable := [run for run in runs if run.config]):
        raise UsageError(f"Found no readable run in {', '.join(map(str, dirs))}.")
    path = (Path(out).expanduser() if out else folders[0]).absolute() / PAGE
    if path.is_file() and _MARK.encode() not in path.read_bytes():
        raise UsageError(f"{path} is not an earlier report. Move it, or choose a folder by --out.")
    grouping.assign(readable, [by] if isinstance(by, str) else by)
    comparison = Comparison(runs, metric, frames, ranges or {})
    shown, table, notes = comparison.leaders(top), comparison.table, comparison.notes()
    if len(shown) < (settings := table["setting"].nunique()):
        notes.append(f"The figures show {len(shown)} of {settings} settings. The table has all.")
    with matplotlib.style.context(["default", figures.STYLE]):
        drawn = figures.draw(comparison, shown)
        files = {
            f"{name}.{kind}": _rendered(figure, kind)
            for name, figure in drawn.items()
            for kind in ("png", "pdf")
        }
    writers = {"csv": tables.as_csv, "md": tables.as_markdown, "tex": tables.as_latex}
    files |= {f"table.{kind}": write(table).encode() for kind, write in writers.items()}
    listing = _listing(runs)
    page = _template().make_module(
        {
            "title": ", ".join(folder.resolve().name for folder in folders[:5]),
            "mark": _MARK,
            "comparison": comparison,
            "settings": settings,
            "statuses": Counter(listing["status"]),
            "notes": notes,
            "images": {n: base64.b64encode(files[f"{n}.png"]).decode() for n in drawn},
            "rows": tables.rounded(table).join(table[["metric", "differences"]]).to_dict("records"),
            "runs": _for_reading(listing),
        }
    )
    _write(path, str(page), files)
    return Report(path, table, listing, drawn, notes, str(page.body()))  # type: ignore[attr-defined]


def _rendered(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=min(250, 3000 / figure.get_figwidth()))
    figure.set_layout_engine("none")  # Laying out costs more than drawing, and once is enough.
    return file.getvalue()


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("torchrl_ext.reports", "")
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return pages.get_template("page.html")


def _listing(runs: Sequence[StoredRun]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "dir": run.folder,
            "task": run.task,
            "setting": run.setting,
            "seed": run.config.get("seed", ""),
            "status": run.status,
            "score": run.score,
            "frames": run.last("frames"),
            "seconds": run.last("seconds"),
            "remark": run.remark,
        }
        for run in runs
    )


def _for_reading(listing: pd.DataFrame) -> list[dict[str, Any]]:
    """Runs that need attention come first. A page that is shared gives away no home folder."""
    shared = os.path.commonpath([folder.parent for folder in listing["dir"]])
    rows = listing.assign(dir=[folder.relative_to(shared) for folder in listing["dir"]])
    rows = rows.astype(object).where(rows.notna(), None).to_dict("records")
    return sorted(rows, key=lambda row: row["status"] == FINISHED and not row["remark"])


def _write(path: Path, page: str, files: Mapping[str, bytes]) -> None:
    folder = path.with_name(FILES)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FIGURES:  # An earlier report may have had figures that this one lacks.
            for kind in ("png", "pdf"):
                (folder / f"{name}.{kind}").unlink(missing_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise UsageError(
            f"Could not write {error.filename or path}: {error.strerror}. Choose a folder by --out."
        ) from None

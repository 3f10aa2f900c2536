"""The table as CSV, Markdown and LaTeX. In each, users' names and values stay text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable

import pandas as pd

from torchrl_ext.reports.grouping import abbreviated

_TEXT_COLUMNS = 2
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # else `\\` reads them as options
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "→": r"$\to$",
        "−": "$-$",
    }
)


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """The table as text, with the decimals that give each task's largest score four digits."""
    largest = table["iqm"].abs().groupby(table["task"]).transform("max").fillna(0)
    rows = []
    for row, scale in zip(table.itertuples(), largest, strict=True):
        decimals = max(0, 3 - math.floor(math.log10(scale or 1)))
        iqm, low, high, mean = (
            _number(value, decimals) for value in (row.iqm, row.low, row.high, row.mean)
        )
        rows.append(
            {
                "Task": row.task,
                "Setting": row.setting,
                "Runs": f"{row.runs} of {row.runs + row.unfinished}"
                if row.unfinished
                else str(row.runs),
                "IQM": iqm,
                "95% interval": low and f"[{low}, {high}]",
                "Mean": mean,
                "Frames": "" if pd.isna(row.frames) else abbreviated(float(f"{row.frames:.3g}")),
                "Seconds": _number(row.seconds, 0 if row.seconds >= 10 else 1),
            }
        )
    return pd.DataFrame(rows)


def _number(value: float, decimals: int) -> str:
    return "" if math.isnan(value) else f"{value:z.{decimals}f}".replace("-", "−")


def as_csv(table: pd.DataFrame) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    safe = table.replace(r"^(\s*[=+@-])", r"'\1", regex=True)
    return safe.to_csv(index=False, lineterminator="\n", float_format="%.10g")


def as_markdown(table: pd.DataFrame) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    text = rounded(table)
    names = list(text.columns[:_TEXT_COLUMNS])
    text[names] = text[names].map(lambda name: re.sub(r"([\\`*_\[\]<>|&~$!@:])", r"\\\1", name))
    rule = ["---" if column in names else "--:" for column in text]
    return "".join(map(line, [text.columns, rule, *text.to_numpy()]))


def as_latex(table: pd.DataFrame) -> str:
    def line(cells: Iterable[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    text = rounded(table)
    columns = "l" * _TEXT_COLUMNS + "r" * (len(text.columns) - _TEXT_COLUMNS)
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
    lines.append(line(text.columns))
    for _, rows in text.groupby("Task", sort=False):
        lines.append(r"\midrule")
        for index, (task, *cells) in enumerate(rows.to_numpy()):
            lines.append(line(["" if index else task, *cells]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

"""A CSV or Parquet file as named columns."""

from __future__ import annotations

import csv
import io
import itertools
import unicodedata
from pathlib import Path
from typing import TYPE_CHECKING

from torchrl_ext.errors import UsageError, missing_extra, unknown

if TYPE_CHECKING:
    import pandas as pd

_SEPARATORS, _MOST_LINES_ABOVE_HEADER = ",;\t|", 50
_MOST_BYTES = 1 << 30


def folded(text: object) -> str:
    """Names and categories match whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", str(text)).split()).casefold()


def read_table(path: Path, label: str) -> pd.DataFrame:
    """The named columns, indexed by a CSV file's line numbers or a Parquet file's row numbers."""
    import pandas as pd

    if path.stat().st_size > _MOST_BYTES:
        raise UsageError(f"{path} is larger than the {_MOST_BYTES >> 30} GiB that a table may be.")
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            table = pd.read_parquet(path).reset_index(drop=True).rename(lambda row: row + 1)
        else:
            table = _from_text(path, path.read_text(encoding="utf-8-sig"), label)
    except ImportError:
        raise missing_extra("A Parquet table", "offline") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV UTF-8, or Parquet.") from None
    except (OSError, ValueError, csv.Error) as error:
        raise UsageError(f"Could not read {path}: {error}") from None
    table.columns = [folded(name) for name in table.columns]
    # A nameless column numbers the rows, which in a sorted table gives the label away.
    table = table.loc[:, ~table.columns.str.fullmatch(r"(unnamed: [\d.]+)?")]
    for name in table.columns[table.columns.duplicated()]:
        raise UsageError(f"{path} has two columns named '{name}'.")
    return table


def _from_text(path: Path, text: str, label: str) -> pd.DataFrame:
    import pandas as pd

    above, separator = _find_header(path, text, label)
    lines = itertools.islice(io.StringIO(text), above, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    header, rows = next(reader), {}
    while not header[-1].strip():
        header.pop()
    for cells in reader:
        if not "".join(cells).strip() or cells[: len(header)] == header:
            continue
        if len(cells) < len(header) or "".join(cells[len(header) :]).strip():
            raise UsageError(
                f"Line {above + reader.line_num} of {path} has {len(cells)} cells, but its header "
                f"has {len(header)}."
            )
        rows[above + reader.line_num] = cells[: len(header)]
    return pd.DataFrame(list(rows.values()), list(rows), header)


def _find_header(path: Path, text: str, label: str) -> tuple[int, str]:
    """The first line that has the label among several cells, and the separator that shows it."""
    widest: list[str] = []
    for number, line in enumerate(itertools.islice(io.StringIO(text), _MOST_LINES_ABOVE_HEADER)):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [folded(cell) for cell in cells if cell.strip()]
            if len(names) > 1 and folded(label) in names:
                return number, separator
            widest = max(widest, names, key=len)
    if len(widest) < 2:
        raise UsageError(f"{path} needs a header, with a label column and at least one other.")
    raise unknown(f"column of {path}:", label, widest)

"""A table's rows as vectors. A loaded agent encodes a row just as training did."""

from __future__ import annotations

import functools
import hashlib
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.simulator import Dialect
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.tables import folded, read_table
from torchrl_ext.errors import UsageError, notify, unknown

_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "?"}
_MOST_CATEGORIES, _MOST_ARMS, _MOST_VALUES = 100, 1000, 10**9
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
_ID_NAME = re.compile(r"(.*[\W_])?(id|idx|index)|row\W?_?(id|names?|number)?|level_0|no\.?|#")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

# `name`, and either `categories`, or `mean`, `std`, `has_gaps` and `decimal`.
Column = dict[str, Any]
Encoded = tuple["TableDialect", NDArray[np.float32], NDArray[np.int64]]


class TableDialect(Dialect):
    """An observation is a row, as a mapping from the columns' names. An action is a label."""

    name = "table"

    def __init__(self, groups: list[Group], columns: list[Column], labels: list[Any]) -> None:
        super().__init__(groups, columns=columns, labels=labels)
        self.columns, self.labels = columns, labels

    def read(self, observation: Any, action_mask: Any = None) -> Arrays:
        if not hasattr(observation, "items"):
            raise UsageError("This agent takes a row of its table, as {column: value}.")
        row = {folded(name): value for name, value in observation.items()}
        for name in (column["name"] for column in self.columns if column["name"] not in row):
            raise UsageError(f"The row has no '{name}'. Give None for a missing value.")
        parts = [_encoded(column, [_text(row[column["name"]])]) for column in self.columns]
        return dict.fromkeys(self.groups[0].observations, np.hstack(parts))

    def write(self, actions: Arrays, observation: Any) -> Any:
        return self.labels[actions["action",].item()]


def encode_table(
    path: Path, label: str, categorical: Sequence[str], ignore: Sequence[str]
) -> Encoded:
    """The dialect, each row's features, and the index of each row's label."""
    lists = (tuple(map(folded, np.atleast_1d(names))) for names in (categorical, ignore))
    status = path.stat()
    return _encode(path, (status.st_ino, status.st_mtime_ns, status.st_size), folded(label), *lists)


@functools.lru_cache(maxsize=1)  # Training and evaluation each make an env.
def _encode(
    path: Path, version: object, label: str, categorical: tuple[str, ...], ignore: tuple[str, ...]
) -> Encoded:
    table = read_table(path, label)
    for name in {label, *categorical, *ignore} - set(table.columns):
        raise unknown(f"column of {path}:", name, table.columns)
    has_label = np.array([_text(value) is not None for value in table[label]], bool)
    if not has_label.all():
        notify(f"{np.count_nonzero(~has_label):,} rows of {path} have no label, and are left out.")
    table = table[has_label]
    labels, indices = _labels(path, label, table[label].tolist())

    columns, texts, unused = [], [], []
    for name in sorted(set(table.columns) - {label, *ignore}):
        values = [_text(value) for value in table[name].tolist()]
        # In a table that is sorted by its label, a row's number would give the label away.
        ids = {v for v in values if v and v.isdigit()} if _ID_NAME.fullmatch(name) else ()
        is_words = len(ids) == len(values) or name in categorical
        column = None if is_words else _numeric(path, name, values, table.index)
        column = column or _categorical(name, values)
        if column.get("categories") == []:
            unused.append(name)
        else:
            columns.append(column)
            texts.append(values)
    if unused:
        notify(f"No value repeats in these columns, which are left out: {', '.join(unused)}.")
    size = sum(_encoded(column, [None]).size for column in columns)
    if not 0 < size * len(table) <= _MOST_VALUES:
        raise UsageError(
            f"{path} gives {size:,} features in {len(table):,} rows. A table needs at least one, "
            f"and may have {_MOST_VALUES:,} values in all."
        )
    words = sum("categories" in column for column in columns)
    notify(
        f"{path}: {len(table):,} rows, {len(labels):,} labels, {len(columns) - words} numeric and "
        f"{words} categorical columns."
    )
    features = np.hstack([_encoded(*each) for each in zip(columns, texts, strict=True)])
    # The key names the encoding, so that no agent is evaluated or resumed under another.
    key = f"table_{hashlib.sha256(repr((columns, labels)).encode()).hexdigest()[:8]}"
    observations = spaces.Dict({key: spaces.Box(-np.inf, np.inf, (size,))})
    group = Group(observations, spaces.Discrete(len(labels)))
    return TableDialect([group], columns, labels), features, indices


def _text(value: Any) -> str | None:
    """One spelling for each value, so that 3, 3.0 and "3" are one category. None if missing."""
    text = folded(value).replace("−", "-")
    if value is None or text in _MISSING:
        return None
    return text.removesuffix(".0") if _NUMBER.fullmatch(text) else text


def _labels(path: Path, name: str, values: list[Any]) -> tuple[list[Any], NDArray[np.int64]]:
    texts = [str(_text(value)) for value in values]
    spellings = dict(zip(texts[::-1], values[::-1], strict=True))
    if not 2 <= len(spellings) <= _MOST_ARMS:
        raise UsageError(
            f"The label column '{name}' of {path} has {len(spellings):,} different values. Each is "
            f"an arm, and a bandit needs from 2 to {_MOST_ARMS:,}."
        )
    if single := [f"'{text}'" for text, count in Counter(texts).items() if count == 1]:
        notify(f"These labels have one row each, and may be misspelt: {', '.join(single[:10])}.")
    arms = {text: index for index, text in enumerate(sorted(spellings))}
    labels: list[Any] = [spellings[text] for text in arms]
    if all(re.fullmatch(r"-?[1-9]\d*|0", text) for text in arms):
        labels = [int(text) for text in arms]
    elif not all(isinstance(each, bool | float) for each in labels):
        labels = [str(each).strip() for each in labels]
    return labels, np.array([arms[text] for text in texts], np.int64)


def _number(text: str, decimal: str) -> float:
    plain = text.replace(decimal, ".")
    return float(plain) if _NUMBER.fullmatch(plain) else math.nan


def _numeric(path: Path, name: str, texts: list[str | None], lines: Sequence[int]) -> Column | None:
    """None for a column of words. One that is mostly numbers, but not all, is refused."""
    given = [text for text in texts if text is not None]
    has_commas = any("," in text and not _THOUSANDS.fullmatch(text) for text in given)
    decimal = "," if has_commas and not any("." in text for text in given) else "."
    numbers = np.array([_number(text, decimal) for text in given])
    if not (is_finite := np.isfinite(numbers)).all():
        # Such as 1,200 or $5 or 12%, which as categories would lose their order unseen.
        looks = sum(bool(re.fullmatch(r"\W*\d[\d.,' ]*(e[-+]?\d+)?\W*", text)) for text in given)
        if looks <= len(given) / 2:
            return None
        odd = given[int(is_finite.argmin())]
        place = "row" if path.suffix.lower() in (".parquet", ".pq") else "line"
        raise UsageError(
            f"In {path}, '{name}' holds numbers, but {place} {lines[texts.index(odd)]} has "
            f"'{odd}'. Write plain numbers, or list it in env.kwargs.categorical or .ignore."
        )
    if not given:
        return None
    mean, std = float(f"{numbers.mean():.9g}"), float(f"{numbers.std():.9g}") or 1.0
    has_gaps = len(given) < len(texts)
    return {"name": name, "mean": mean, "std": std, "has_gaps": has_gaps, "decimal": decimal}


def _categorical(name: str, texts: list[str | None]) -> Column:
    counts = Counter(text for text in texts if text is not None)
    common = sorted((text for text in counts if counts[text] > 1), key=lambda t: (-counts[t], t))
    return {"name": name, "categories": sorted(common[:_MOST_CATEGORIES])}


def _encoded(column: Column, texts: list[str | None]) -> NDArray[np.float32]:
    """One-hot, with zeros for a missing or unknown value. Or standardised, beside a gap's flag."""
    if "categories" in column:
        places = {category: place for place, category in enumerate(column["categories"])}
        indices = np.array([places.get(text, -1) for text in texts])
        return (indices[:, None] == np.arange(len(places))).astype(np.float32)
    numbers = []
    for text in texts:
        number = column["mean"] if text is None else _number(text, column["decimal"])
        if not math.isfinite(number):
            raise UsageError(f"'{column['name']}' must be a number, not '{text}'.")
        numbers.append(number)
    scaled = (np.array(numbers) - column["mean"]) / column["std"]
    gaps = [[text is None for text in texts]] if column["has_gaps"] else []
    return np.stack([scaled, *gaps], 1).astype(np.float32)

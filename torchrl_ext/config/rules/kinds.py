"""The kinds of value that a key can take."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


class Rule(NamedTuple):
    expected: str
    accepts: Callable[[Any], bool]
    is_count: bool = False
    names: tuple[str, ...] = ()


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def count(least: int) -> Rule:
    expected = f"a whole number of at least {least}"
    return Rule(expected, lambda v: _is_number(v) and v == int(v) and v >= least, is_count=True)


def between(low: float, high: float) -> Rule:
    return Rule(f"a number from {low} to {high}", lambda v: _is_number(v) and low <= v <= high)


def one_of(*names: str) -> Rule:
    return Rule(f"one of {', '.join(names)}", lambda v: v in names, names=names)


def or_else(rule: Rule, other: str | None) -> Rule:
    return rule._replace(
        expected=f"{rule.expected}, or {other or 'null'}",
        accepts=lambda v: v == other or rule.accepts(v),
    )


def list_of(rule: Rule, length: int | None = None) -> Rule:
    return Rule(
        f"a list{f' of {length}' if length else ''}, each {rule.expected}",
        lambda v: isinstance(v, list) and length in (None, len(v)) and all(map(rule.accepts, v)),
    )


def scheduled(rule: Rule) -> Rule:
    def accepts(value: Any) -> bool:
        if not isinstance(value, Mapping):
            return rule.accepts(value)
        over = value.get("over", 1)
        return (
            {"start", "end"} <= value.keys() <= {"start", "end", "over", "shape"}
            and rule.accepts(value["start"])
            and (rule.accepts(value["end"]) or value["end"] == 0)
            and POSITIVE.accepts(over)
            and over <= 1
            and value.get("shape", "linear") in ("linear", "cosine")
        )

    return Rule(f"{rule.expected}, or a schedule like {{start: 0.1, end: 0}}", accepts)


NUMBER = Rule("a number", _is_number)
POSITIVE = Rule("a number above 0", lambda v: _is_number(v) and v > 0)
NOT_NEGATIVE = Rule("a number of at least 0", lambda v: _is_number(v) and v >= 0)
BELOW_ONE = Rule("a number from 0 to below 1", lambda v: _is_number(v) and 0 <= v < 1)
SHARE = Rule("a number above 0 and at most 1", lambda v: _is_number(v) and 0 < v <= 1)
FLAG = Rule("true or false", lambda v: isinstance(v, bool))
TEXT = Rule("text", lambda v: isinstance(v, str) and bool(v))
MAPPING = Rule("a mapping like {name: value}", lambda v: isinstance(v, Mapping))
NORM = or_else(one_of("layer", "batch"), None)
INTERVAL = or_else(count(0), "auto")

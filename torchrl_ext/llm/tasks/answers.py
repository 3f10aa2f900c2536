"""Reading the one answer that a reply commits to."""

from __future__ import annotations

import re
from decimal import Decimal
from fractions import Fraction

# A hyphen after a word or a number is no sign: 7-3, F-16.
_NUMBER = re.compile(
    r"(?:(?<![\w)])-\$?)?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+|/[1-9]\d*)?|(?<![\w.])\.\d+)"
)
_LISTED = re.compile(r"\d(?:[ ,;|]|\bor\b)+$")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_FRACTION = re.compile(r"\\d?frac\{(\d+)\}\{(\d+)\}")
_LONGEST_NUMBER = 200


def final_number(reply: str) -> Fraction | None:
    """The number after `####` or in `\\boxed{}`, or else the last. None if that ends a list."""
    text = _FRACTION.sub(r"\1/\2", reply).replace("−", "-").replace("{,}", ",")
    # Markdown's headings start with #### too.
    if _NUMBER.match(marked := (_marked(text) or "").lstrip("\\$€£* ")):
        text = marked
    if not (numbers := list(_NUMBER.finditer(text))):
        return None
    last = numbers[-1]
    return None if _LISTED.search(text, 0, last.start()) else _value(last[0])


def same_answer(reply: str, answer: object) -> bool:
    """Numbers are compared by value. Text must be the whole answer, in any letter case."""
    expected = _stated(f"{Decimal(str(answer)):f}" if isinstance(answer, float) else str(answer))
    if (number := _as_number(expected)) is not None:
        return final_number(reply) == number
    return _plain(_stated(reply)) == _plain(expected)


def _marked(text: str) -> str | None:
    if "####" in text:
        return text.rpartition("####")[2].strip().partition("\n")[0]
    return boxed[-1] if (boxed := _BOXED.findall(text)) else None


def _stated(text: str) -> str:
    return (_marked(text) or text).strip()


def _as_number(text: str) -> Fraction | None:
    bare = text.replace("−", "-").lstrip("$€£+ ").rstrip("%. ")
    return _value(bare) if _NUMBER.fullmatch(bare) else None


def _value(number: str) -> Fraction | None:
    return Fraction(re.sub("[,$]", "", number)) if len(number) <= _LONGEST_NUMBER else None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'*. ") or text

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
_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_TEXT = re.compile(r"\\text(?:bf)?\{([^{}]*)\}")
_NUMBERED_HEADING = re.compile(r"\d+\. +\D")
_LONGEST_NUMBER = 200


def final_number(reply: str) -> Fraction | None:
    """The number in `\\boxed{}` or after `####`, or else the last. None if that ends a list."""
    text = _without_latex(reply)
    marked = _after_hashes(text).lstrip("\\$€£* ")
    # Markdown's headings start with #### too.
    is_answer = _NUMBER.match(marked) and not _NUMBERED_HEADING.match(marked)
    text = _boxed(text) or (marked if is_answer else text)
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


def _without_latex(text: str) -> str:
    text = text.replace("−", "-").replace("{,}", ",")
    return _TEXT.sub(r"\1", _FRACTION.sub(r"\1/\2", text))


def _boxed(text: str) -> str:
    return boxed[-1].strip() if (boxed := _BOXED.findall(text)) else ""


def _after_hashes(text: str) -> str:
    return text.rpartition("####")[2].strip().partition("\n")[0] if "####" in text else ""


def _stated(text: str) -> str:
    text = _without_latex(text)
    return (_boxed(text) or _after_hashes(text) or text).strip()


def _as_number(text: str) -> Fraction | None:
    bare = text.lstrip("$€£+ ").rstrip("%. ")
    return _value(bare) if _NUMBER.fullmatch(bare) else None


def _value(number: str) -> Fraction | None:
    return Fraction(re.sub("[,$]", "", number)) if len(number) <= _LONGEST_NUMBER else None


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'*. ") or text

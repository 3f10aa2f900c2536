"""Tasks that make up their own problems."""

from __future__ import annotations

import operator
import random
from collections.abc import Callable, Sequence
from typing import Any

from torchrl_ext.config.rules.kinds import Rule, count, list_of, one_of
from torchrl_ext.errors import UsageError
from torchrl_ext.llm.tasks.answers import final_number
from torchrl_ext.llm.tasks.task import Problem, Task

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_STYLES = {
    "brackets": "[{}]",
    "parentheses": "({})",
    "bold": "**{}**",
    "quotes": '"{}"',
    "tags": "<b>{}</b>",
    "json": '{{"answer": "{}"}}',
}
_NOUNS = """
    air ant apple arm baby bag ball bank bear bed bee bell bird boat bone book bottle box boy bread
    bridge brush bus cake candle car card castle cat chair cheese child city clock cloud coat coffee
    coin corn cow cup desk doctor dog door dream dress drum duck ear earth egg engine eye face farm
    field finger fire fish flag flower foot forest fox friend frog fruit game garden gate gift
    girl glass goat gold grass hair hand hat heart hill honey horse house ice island jacket key king
    kitchen knife lake lamp leaf lemon light lion map market milk mirror money monkey moon
    mountain mouse nest night nose ocean oil orange paper park pen pencil piano pig plane
    plate pocket queen rabbit radio rain rice river road rock roof room rope rose salt sand
    school sea seed sheep ship shirt shoe sky snake snow soap song soup spoon star storm street
    sugar summer sun table tea tiger tooth tower town train tree truck wall water wheel wind window
    winter wolf wood
""".split()  # noqa: SIM905


def arithmetic(largest: int = 30, terms: int = 2, operators: str = "+") -> Task:
    """Sums of `terms` numbers from 1 to `largest`. A reply that ends on the result scores 1."""

    def score(problem: Problem, reply: str) -> float:
        return final_number(reply) == problem.answer

    return Task(_sums(largest, terms, operators), score)


def hints(largest: int = 30, terms: int = 2, operators: str = "+", tries: int = 3) -> Task:
    """Arithmetic with a hint after each wrong reply. The right one scores 1 / its turn."""
    _check("tries", tries, count(1))

    def respond(problem: Problem, *replies: str) -> str | None:
        if (guess := final_number(replies[-1])) is None:
            return "Reply with one number."
        if guess == problem.answer:
            return None
        return f"Too {'low' if guess < problem.answer else 'high'}. Try again."

    def score(problem: Problem, *replies: str) -> float:
        return (final_number(replies[-1]) == problem.answer) / len(replies)

    return Task(_sums(largest, terms, operators), score, respond=respond, max_turns=tries)


def follow_format(words: int = 1, styles: Sequence[str] = tuple(_STYLES)) -> Task:
    """Write some words in the style of an example, and nothing else."""
    styles = [styles] if isinstance(styles, str) else styles
    styles = list(styles) if isinstance(styles, tuple) else styles
    _check("words", words, count(1))
    _check("styles", styles or None, list_of(one_of(*_STYLES)))

    def draw(rng: random.Random) -> Problem:
        phrase, style = " ".join(rng.choices(_NOUNS, k=int(words))), _STYLES[rng.choice(styles)]
        prompt = f"Write {phrase} in the format {style.format('text')} and nothing else."
        return Problem(prompt, (phrase, style.format(phrase)))

    def score(problem: Problem, reply: str) -> float:
        """The share of the reply that was asked for. The bare words earn a quarter of theirs."""
        (phrase, styled), reply = problem.answer, reply.strip()
        if styled in reply:
            return len(styled) / len(reply)
        return len(phrase) / len(reply) / 4 if phrase in reply else 0.0

    return Task(draw, score)


def _sums(largest: int, terms: int, operators: str) -> Callable[[random.Random], Problem]:
    _check("largest", largest, count(3))
    _check("terms", terms, count(2))
    signs = list(operators) if isinstance(operators, str | list) else None
    _check("operators", signs or None, list_of(one_of(*_OPERATORS)))

    def draw(rng: random.Random) -> Problem:
        numbers = [rng.randint(1, int(largest)) for _ in range(int(terms))]
        sign = rng.choice(operators)  # One to a problem, so that precedence plays no part.
        result = numbers[0]
        for number in numbers[1:]:
            result = _OPERATORS[sign](result, number)
        return Problem(f"What is {f' {sign} '.join(map(str, numbers))}?", result)

    return draw


def _check(name: str, value: Any, rule: Rule) -> None:
    if not rule.accepts(value):
        raise UsageError(f"task.kwargs.{name} must be {rule.expected}, not {value!r}.")

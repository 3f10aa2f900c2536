"""A task, and its split into training and held-out prompts."""

from __future__ import annotations

import hashlib
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torchrl_ext import registry
from torchrl_ext.envs.watchdog import env_call
from torchrl_ext.errors import NonFiniteError, UsageError, unknown
from torchrl_ext.plain_data import from_config

Message = dict[str, str]

_HOLD_OUT_ONE_IN, _MOST_HELD_OUT = 5, 1000
_DRAWS_IN_VAIN = 1000  # after which a generated task is taken to have no other prompt


class Problem(NamedTuple):
    """`prompt` is the user's message, or a whole chat. Only the task's functions see `answer`."""

    prompt: str | Sequence[Message]
    answer: Any = None

    @property
    def messages(self) -> list[Message]:
        if isinstance(self.prompt, str):
            return [{"role": "user", "content": self.prompt}]
        return [dict(message) for message in self.prompt]


class Task:
    """`problems` is a list, or a function that draws one with the `random.Random` that it is given.

    `score(problem, *replies)` gets the model's reply in each turn. So does `respond`, which gives
    the user's next message, or None to end the chat. Unless `held_out` is given, a fifth of the
    prompts are held out. Their text alone decides which, so all seeds and workers agree.
    """

    def __init__(
        self,
        problems: Iterable[Problem | str] | Callable[[random.Random], Problem | str],
        score: Callable[..., float],
        *,
        held_out: Iterable[Problem | str] | None = None,
        respond: Callable[..., str | None] | None = None,
        max_turns: int = 8,
    ) -> None:
        self._score, self._respond, self._max_turns = score, respond, max_turns
        self._held_out = None if held_out is None else _distinct(map(_checked, held_out))
        self._draw, self._listed = None, []
        self._shuffled: tuple[tuple[int, int] | None, list[Problem]] = None, []
        if callable(problems):
            self._draw = problems
            return
        listed = [_checked(problem) for problem in problems]
        if self._held_out is None:
            ranked = sorted(_distinct(listed).items())
            count = min(math.ceil(len(ranked) / _HOLD_OUT_ONE_IN), _MOST_HELD_OUT)
            self._held_out = dict(ranked[:count])
        self._listed = [problem for problem in listed if not self._is_held_out(problem)]
        if not self._listed:
            raise _too_few("training")

    def training(self, seed: int, start: int, count: int) -> list[Problem]:
        """A stretch of the seed's endless stream. A list is shuffled anew for each pass."""
        return [self._training_problem(seed, index) for index in range(start, start + count)]

    def held_out(self, count: int) -> list[Problem]:
        """Up to `count` different problems, the same for every seed."""
        found = self._held_out
        if found is None:
            found, rng = {}, random.Random("held out")
            while len(found) < count:
                held = filter(self._is_held_out, self._draws(rng))
                if (new := next((p for p in held if _digest(p) not in found), None)) is None:
                    break
                found[_digest(new)] = new
        if not found:
            raise _too_few("held-out")
        return [found[digest] for digest in sorted(found)[:count]]

    def score(self, problem: Problem, *replies: str) -> float:
        score: Any = _noting_failure(self._score, "scoring function", problem, replies)
        if isinstance(score, str) or not hasattr(score, "__float__"):
            raise UsageError(
                f"The task's score is {score!r}, not a number, {_at(problem, replies)}"
            )
        if not math.isfinite(score):
            raise NonFiniteError(f"The task's score is {score} {_at(problem, replies)}")
        return float(score)

    def respond(self, problem: Problem, *replies: str) -> str | None:
        if self._respond is None or len(replies) >= self._max_turns:
            return None
        text = _noting_failure(self._respond, "respond function", problem, replies)
        if text is not None and not isinstance(text, str):
            raise UsageError(
                f"The task responds {text!r}, not text or None, {_at(problem, replies)}"
            )
        return text

    def _training_problem(self, seed: int, index: int) -> Problem:
        if self._draw:
            draws = self._draws(random.Random(f"{seed}/{index}"))
            for problem in itertools.filterfalse(self._is_held_out, draws):
                return problem
            raise _too_few("training")
        epoch, place = divmod(index, len(self._listed))
        if self._shuffled[0] != (seed, epoch):
            order = random.Random(f"{seed}/{epoch}").sample(self._listed, len(self._listed))
            self._shuffled = (seed, epoch), order
        return self._shuffled[1][place]

    def _draws(self, rng: random.Random) -> Iterator[Problem]:
        assert self._draw
        for _ in range(_DRAWS_IN_VAIN):
            with env_call:
                drawn = self._draw(rng)
            yield _checked(drawn)

    def _is_held_out(self, problem: Problem) -> bool:
        if self._held_out is None:
            return _digest(problem) % _HOLD_OUT_ONE_IN == 0
        return _digest(problem) in self._held_out


def factory_of(name: str) -> Any:
    factory = registry.tasks.find(name) or (registry.locate(name) if ":" in name else None)
    if factory is None:
        raise unknown("task.id", name, registry.tasks.names())
    return factory


def make_task(config: Mapping[str, Any]) -> Task:
    """The task of a config's `task` section, which has `id` and `kwargs`."""
    name, kwargs = config["id"], from_config(config)["kwargs"]
    if callable(factory := factory_of(name)):
        registry.check_arguments(factory, "task.kwargs", **kwargs)
        if isinstance(task := factory(**kwargs), Task):
            return task
    raise UsageError(f"task.id={name} must name a function that returns a Task.")


def _checked(problem: Any) -> Problem:
    """Text, or a pair of a prompt and an answer, will do."""
    if isinstance(problem, str):
        return Problem(problem)
    match problem:
        case (str() as text, answer):
            return Problem(text, answer)
        case (chat, answer) if is_chat(chat):
            return Problem(chat, answer)
    raise UsageError(
        "A task's problem is Problem(prompt, answer), where the prompt is text or a list of "
        f"messages with a role and content. This is not: {problem!r:.200}"
    )


def is_chat(value: Any) -> bool:
    def is_message(message: Any) -> bool:
        keys = ("role", "content")
        return isinstance(message, Mapping) and all(isinstance(message.get(k), str) for k in keys)

    return isinstance(value, list | tuple) and bool(value) and all(map(is_message, value))


def _digest(problem: Problem) -> int:
    """Prompts that differ only in spacing or letter case count as one."""
    text = " ".join(word for message in problem.messages for word in message["content"].split())
    return int.from_bytes(hashlib.blake2b(ascii(text.casefold()).encode(), digest_size=8).digest())


def _distinct(problems: Iterable[Problem]) -> dict[int, Problem]:
    return {_digest(problem): problem for problem in problems}


def _too_few(kind: str) -> UsageError:
    return UsageError(
        f"The task has no {kind} prompt. Training and held-out prompts never overlap, so it "
        "needs more different ones."
    )


def _at(problem: Problem, replies: Sequence[str]) -> str:
    return f"for the prompt {problem.prompt!r:.200} and the reply {replies[-1]!r:.200}."


def _noting_failure(
    function: Callable[..., Any], role: str, problem: Problem, replies: Sequence[str]
) -> Any:
    """The user's own error keeps its traceback, and gains the text that caused it."""
    try:
        with env_call:
            return function(problem, *replies)
    except Exception as error:
        error.add_note(f"The task's {role} raised this {_at(problem, replies)}")
        raise

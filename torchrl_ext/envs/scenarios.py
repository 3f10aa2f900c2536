"""What an env is told at each reset, and the lessons that lead up to the real task."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from torchrl_ext.envs.simulator import Indices
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.seeding import derive_seed

Scenario = Mapping[str, Any]
"""Variables by name. Each episode also gets those of one of the scenarios under `one_of`."""


def draw(scenario: Scenario, random: np.random.Generator) -> dict[str, Any]:
    """One episode's values, from constants, `{between: [low, high]}` and `{one_of: [...]}`."""

    def choose(options: Sequence[Any]) -> Any:
        return options[int(random.integers(len(options)))]

    def value(variable: Any) -> Any:
        match variable:
            case {"between": [low, high]}:
                return random.uniform(low, high)
            case {"one_of": options}:
                return choose(options)
        return variable

    values = {name: value(variable) for name, variable in scenario.items() if name != "one_of"}
    return values | draw(choose(scenario["one_of"]), random) if "one_of" in scenario else values


class Scenarios:
    """Draws each episode's values: from the lessons in turn, and at last from `scenario` alone.

    A lesson is judged on blocks of episodes in the order that they began. Judging on the first
    to end would favour the short ones, which are often the successes.
    """

    def __init__(
        self, copies: int, scenario: Scenario, curriculum: Mapping[str, Any] | None = None
    ) -> None:
        self._scenario, self._rules = scenario, curriculum or {}
        self.lessons: Sequence[Scenario] = self._rules.get("lessons", ())
        self.lesson, self.success_rate = 0, float("nan")
        self._blocks = np.full(copies, -1)
        self._begun, self._is_used = 0, False
        self._outcomes: dict[int, list[bool]] = {}
        self.seed(0)

    @property
    def criterion(self) -> str | float:
        return self._rules["success"]

    def seed(self, seed: int) -> None:
        self._random = np.random.default_rng(derive_seed(seed, "scenarios"))

    def begin(self, copies: Indices) -> list[dict[str, Any]]:
        self._is_used = True
        if self.lessons:
            if (self._blocks[copies] >= 0).any():  # Abandoned episodes would hold their blocks up.
                self._forget_running()
            places = self._begun + np.arange(len(copies))
            self._blocks[copies] = places // self._rules["episodes"]
            self._begun += len(copies)
        layers = [self._scenario, *self.lessons[self.lesson : self.lesson + 1]]
        return [
            {name: value for layer in layers for name, value in draw(layer, self._random).items()}
            for _ in copies
        ]

    def end(self, copies: Indices, succeeded: NDArray[np.bool_]) -> None:
        for copy in copies:
            block, self._blocks[copy] = int(self._blocks[copy]), -1
            if block >= 0:
                outcomes = self._outcomes.setdefault(block, [])
                outcomes.append(bool(succeeded[copy]))
                if len(outcomes) == self._rules["episodes"]:
                    self._judge(float(np.mean(self._outcomes.pop(block))))

    def _judge(self, success_rate: float) -> None:
        self.success_rate = success_rate
        if success_rate >= self._rules["threshold"] and self.lesson < len(self.lessons):
            self.lesson += 1
            self._forget_running()
            notify(f"Passed lesson {self.lesson} of {len(self.lessons)} at {success_rate:.0%}.")

    def catch_up(self, lesson: int, success_rate: float = float("nan")) -> None:
        """With the same lessons in another process. A lesson passed there is passed here."""
        self._is_used = True
        if lesson > self.lesson:
            self.lesson = lesson
            self._forget_running()
        if lesson == self.lesson and not np.isnan(success_rate):
            self.success_rate = success_rate

    def _forget_running(self) -> None:
        self._blocks[:], self._begun, self._outcomes = -1, 0, {}

    def metrics(self) -> dict[str, float]:
        """For the log of a run that has begun to train."""
        if self.lessons and not self._is_used:
            raise UsageError(
                "env.curriculum needs a recipe that steps the env, such as ppo or sac, with "
                "collector=fast, direct, actors or ray."
            )
        known = {} if np.isnan(self.success_rate) else {"success_rate": self.success_rate}
        return {"lessons_passed": self.lesson, **known} if self.lessons else {}

    def state_dict(self) -> dict[str, Any]:
        return {
            "lesson": self.lesson,
            "success_rate": self.success_rate,
            "blocks": self._blocks.copy(),
            "begun": self._begun,
            "outcomes": {block: list(own) for block, own in self._outcomes.items()},
            "random": self._random.bit_generator.state,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.lesson, self.success_rate = state["lesson"], state["success_rate"]
        self._blocks, self._begun = state["blocks"].copy(), state["begun"]
        self._outcomes = {block: list(own) for block, own in state["outcomes"].items()}
        self._random.bit_generator.state = state["random"]


class ResetOptions:
    """Scenarios on their way to `reset(options=...)`, where envs ignore what they do not know."""

    def __init__(self) -> None:
        self._waiting: dict[int, Mapping[str, Any]] = {}
        self._read: set[str] = set()

    def hold(self, copies: Indices, scenarios: Sequence[Mapping[str, Any]]) -> None:
        self._waiting = dict(zip(copies.tolist(), scenarios, strict=True))

    @contextlib.contextmanager
    def of(self, copy: int) -> Iterator[dict[str, Any] | None]:
        """The options for a reset within the block. A variable that none has read is refused."""
        values = self._waiting.pop(copy, {})
        yield _Watched(values, self._read) if values else None
        for name in values.keys() - self._read:
            raise UsageError(
                f"The scenario sets '{name}', but the env's reset() does not read it from options."
            )


class _Watched(dict[str, Any]):
    def __init__(self, values: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(values)
        self._read = read

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


def _noting(method: str, reads_all: bool) -> Any:
    def noted(options: _Watched, *arguments: Any) -> Any:
        options._read.update(dict.keys(options) if reads_all else arguments[:1])
        return getattr(dict, method)(options, *arguments)

    return noted


for _method in ("__getitem__", "__contains__", "get", "pop", "setdefault"):
    setattr(_Watched, _method, _noting(_method, reads_all=False))
for _method in ("__iter__", "keys", "values", "items", "copy"):
    setattr(_Watched, _method, _noting(_method, reads_all=True))

"""A group of scored rollouts, in process and on the wire. The fields are those of Atropos."""

from __future__ import annotations

import math
from typing import Annotated, Any

import msgspec

UNTRAINED = -100
"""In `masks`, a token that is not trained on. Any other value marks one that is."""

DEEPEST = 32

Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Label = Annotated[int, msgspec.Meta(ge=UNTRAINED, lt=2**31)]

_PER_TOKEN_NUMBERS = ("advantages", "ref_logprobs", "inference_logprobs")
_PER_TOKEN = ("masks", *_PER_TOKEN_NUMBERS)
_FREE_FORM = ("messages", "generation_params", "overrides", "group_overrides", "images")


class ScoredGroup(msgspec.Struct):
    """Rollouts of one prompt. Each sequence is whole: the prompt, then all that followed.

    Per-token fields line up with `tokens`: entry i is about token i itself, with no shift.
    An optional field that is absent may be None or empty, so test it by its truth.
    """

    tokens: list[list[Count]]
    masks: list[list[_Label]]
    """The token's own id where it is trained on, and `UNTRAINED` elsewhere."""
    scores: list[float | bool]
    advantages: list[list[float]] | None = None
    ref_logprobs: list[list[float]] | None = None
    messages: list[list[dict[str, Any]]] | None = None
    generation_params: dict[str, Any] | None = None
    inference_logprobs: list[list[float]] | None = None
    """Under the policy that sampled. Untrained positions hold a filler, by custom 1.0."""
    overrides: list[dict[str, Any]] | None = None
    group_overrides: dict[str, Any] | None = None
    images: Any = None
    env_id: Count | None = None
    distill_token_ids: list[list[list[int]]] | None = None
    distill_logprobs: list[list[list[float]]] | None = None
    policy_version: Count | None = None
    """The trainer's step whose weights sampled it. If None, the hub puts the step it came at."""

    def __post_init__(self) -> None:
        """Raises a ValueError that names the field."""
        if not (self.tokens and all(self.tokens)):
            raise ValueError("`tokens` needs one or more sequences, none of them empty")
        if len(self.scores) != self.size:
            raise ValueError(f"`scores` has {len(self.scores)} entries for {self.size} sequences")
        self.scores = [float(score) for score in self.scores]
        _check_finite("scores", [self.scores])
        for name in _PER_TOKEN:
            if (rows := getattr(self, name)) or name == "masks":
                self._check_lengths(name, rows)
        for name in _PER_TOKEN_NUMBERS:
            _check_finite(name, getattr(self, name) or [])
        for positions in self.distill_logprobs or []:
            _check_finite("distill_logprobs", positions)
        for name in _FREE_FORM:
            _check_depth(name, getattr(self, name))
        for conversation in self.messages or []:
            if not all("role" in message and "content" in message for message in conversation):
                raise ValueError("each of `messages` needs a role and a content")

    @property
    def size(self) -> int:
        return len(self.tokens)

    def _check_lengths(self, name: str, rows: list[list[Any]]) -> None:
        if len(rows) != self.size:
            raise ValueError(f"`{name}` has {len(rows)} rows for {self.size} sequences")
        for index, (row, tokens) in enumerate(zip(rows, self.tokens, strict=True)):
            if len(row) != len(tokens):
                raise ValueError(
                    f"`{name}[{index}]` has {len(row)} entries for {len(tokens)} tokens"
                )


def _check_finite(name: str, rows: list[list[float]]) -> None:
    if not math.isfinite(sum(map(sum, rows))):
        raise ValueError(f"`{name}` holds a NaN or an infinity")


def _check_depth(name: str, value: Any) -> None:
    level = [value]
    for _ in range(DEEPEST + 1):
        level = [item for item in level if isinstance(item, list | dict)]
        if not level:
            return
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
    raise ValueError(f"`{name}` is nested more than {DEEPEST} deep")

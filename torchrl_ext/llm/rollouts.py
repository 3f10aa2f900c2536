"""A model plays a task, and its chats become scored groups."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import jinja2

from torchrl_ext.errors import UsageError
from torchrl_ext.llm.groups import UNTRAINED, ScoredGroup
from torchrl_ext.llm.tasks import Message, Problem, Task
from torchrl_ext.llm.traces import Traces

_NO_LOGPROB = 1.0  # Atropos's filler for a token that the model was given
_NO_TRACES = Traces()
_PLACEHOLDER = "torchrl-ext-reply"
_PLAIN_TEMPLATE = (
    "{{ bos_token or '' }}{% for m in messages %}{{ m.role | capitalize }}:"
    "{{ m.content + (eos_token or '') if m.role == 'assistant' else ' ' + m.content }}{{ '\n' }}"
    "{% endfor %}Assistant:"
)


class Completion(NamedTuple):
    """The tokens as sampled, with the stop token if one came, and a log-probability for each."""

    tokens: list[int]
    logprobs: list[float] | None


class Generator(Protocol):
    """It holds its own settings, such as the temperature and the longest completion."""

    @property
    def tokenizer(self) -> Any: ...

    @property
    def version(self) -> int | None:
        """Of the trainer's weights that it samples from, if it follows them."""

    def generate(
        self, prompts: Sequence[list[int]], n: int, greedy: bool = False
    ) -> list[list[Completion]]:
        """`n` completions of each prompt."""


class _Chat:
    """Tokens are only ever appended, so the model is trained on the very ones that it sampled."""

    def __init__(self, problem: Problem, prompt: list[int], tokenizer: Any) -> None:
        self.problem, self.messages, self._tokenizer = problem, problem.messages, tokenizer
        self.replies: list[str] = []
        self.tokens, self.mask = list(prompt), [UNTRAINED] * len(prompt)
        self.logprobs: list[float] | None = [_NO_LOGPROB] * len(prompt)

    def add_reply(self, completion: Completion) -> None:
        self._append(completion.tokens, completion.tokens, completion.logprobs)
        self.replies.append(self._tokenizer.decode(completion.tokens, skip_special_tokens=True))
        self.messages = [*self.messages, {"role": "assistant", "content": self.replies[-1]}]

    def add_response(self, text: str) -> None:
        """Append what the chat template puts between the last reply and the next."""
        earlier, response = self.messages[:-1], {"role": "user", "content": text}
        stand_in = {"role": "assistant", "content": _PLACEHOLDER}
        rendered = _rendered(self._tokenizer, [*earlier, stand_in, response])
        before = _rendered(self._tokenizer, earlier).count(_PLACEHOLDER)
        parts = rendered.split(_PLACEHOLDER, before + 1)
        if len(parts) < before + 2:
            raise UsageError("The model's chat template drops replies, so it cannot take turns.")
        between = self._tokenizer.encode(parts[-1], add_special_tokens=False)
        if between[:1] == self.tokens[-1:] and between[0] in self._tokenizer.added_tokens_decoder:
            del between[0]  # The model has ended its turn itself.
        self._append(between, [UNTRAINED] * len(between), [_NO_LOGPROB] * len(between))
        self.messages = [*self.messages, response]

    def _append(self, tokens: list[int], mask: list[int], logprobs: list[float] | None) -> None:
        self.tokens, self.mask = self.tokens + tokens, self.mask + mask
        known = self.logprobs
        self.logprobs = None if known is None or logprobs is None else known + logprobs


def prompt_tokens(tokenizer: Any, messages: Sequence[Message]) -> list[int]:
    """The chat up to where the model's reply starts."""
    return tokenizer.encode(_rendered(tokenizer, messages), add_special_tokens=False)


def play(
    task: Task,
    problems: Sequence[Problem],
    generator: Generator,
    group_size: int,
    *,
    greedy: bool = False,
    traces: Traces = _NO_TRACES,
) -> list[ScoredGroup]:
    """A group of `group_size` chats for each problem. Each turn is one call of the generator."""
    tokenizer, version = generator.tokenizer, generator.version
    prompts = [prompt_tokens(tokenizer, problem.messages) for problem in problems]
    groups = [
        [_Chat(problem, prompt, tokenizer) for _ in range(group_size)]
        for problem, prompt in zip(problems, prompts, strict=True)
    ]
    with traces.call("round", policy_version=version, group_size=group_size, greedy=greedy):
        chats, each = [chat for group in groups for chat in group], group_size
        while chats:
            with traces.call("generate", chats=[c.messages for c in chats[::each]], n=each) as out:
                sampled = generator.generate([chat.tokens for chat in chats[::each]], each, greedy)
                for chat, completion in zip(chats, itertools.chain(*sampled), strict=True):
                    chat.add_reply(completion)
                out["replies"] = [chat.replies[-1] for chat in chats]
            chats, each = [chat for chat in chats if _goes_on(task, chat)], 1
        return [_scored(task, group, version, traces) for group in groups]


def _goes_on(task: Task, chat: _Chat) -> bool:
    if (response := task.respond(chat.problem, *chat.replies)) is not None:
        chat.add_response(response)
    return response is not None


def _scored(task: Task, chats: Sequence[_Chat], version: int | None, traces: Traces) -> ScoredGroup:
    with traces.call("group", prompt=chats[0].problem.messages) as out:
        scores = [task.score(chat.problem, *chat.replies) for chat in chats]
        out |= {"scores": scores, "chats": [chat.messages for chat in chats]}
    logprobs = [chat.logprobs for chat in chats if chat.logprobs is not None]
    return ScoredGroup(
        tokens=[chat.tokens for chat in chats],
        masks=[chat.mask for chat in chats],
        scores=scores,
        inference_logprobs=logprobs if len(logprobs) == len(chats) else None,
        messages=[chat.messages for chat in chats],
        policy_version=version,
    )


def _rendered(tokenizer: Any, messages: Sequence[Message]) -> str:
    template = None if tokenizer.chat_template else _PLAIN_TEMPLATE
    try:
        return tokenizer.apply_chat_template(
            list(messages), chat_template=template, tokenize=False, add_generation_prompt=True
        )
    except jinja2.TemplateError as error:
        raise UsageError(f"The model's chat template refuses {messages!r:.200}: {error}") from None

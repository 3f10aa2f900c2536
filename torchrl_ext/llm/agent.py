"""A trained language model, and its score on held-out prompts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig

from torchrl_ext.errors import UsageError
from torchrl_ext.llm.generation import LocalGenerator
from torchrl_ext.llm.groups import UNTRAINED, ScoredGroup
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.llm.rollouts import play, prompt_tokens
from torchrl_ext.llm.tasks import Message, Problem, Task, make_task
from torchrl_ext.llm.tasks.task import is_chat
from torchrl_ext.plain_data import from_config
from torchrl_ext.seeding import RandomStream, derive_seed
from torchrl_ext.training.agent import TextAgent
from torchrl_ext.training.hardware import choose_device

FIGURES = ("eval_return", "eval_return_std", "eval_length", "eval_prompts")


class LanguageAgent(TextAgent):
    """`model.network` and `model.tokenizer` are transformers' own."""

    def __init__(self, description: Mapping[str, Any]) -> None:
        with torch.random.fork_rng(devices=[]):  # A new adapter must not use up the caller's.
            self.model = LanguageModel(description["model"], choose_device("auto"))
        if description["model"]["lora"]["rank"]:
            self.model.refuse_other_origin(description["origin"])
        self.model.load_weights(description["weights"])
        self._generator = LocalGenerator(self.model, description["generation"])

    @staticmethod
    def describe(model: LanguageModel, cfg: DictConfig) -> dict[str, Any]:
        return {
            "text_agent": "torchrl_ext.llm.training:LanguageAgent",
            "model": model.config,
            "origin": model.origin,
            "generation": from_config(cfg.generation),
            "weights": model.weights(),
        }

    def reset(self) -> None:
        """It remembers nothing. To go on with a chat, pass all of its messages."""

    def act(self, prompt: str | Sequence[Message]) -> str:
        """The greedy reply to a user's message, or to a list of messages with role and content."""
        tokens = prompt_tokens(self.model.tokenizer, _chat(prompt))
        [[completion]] = self._generator.generate([tokens], 1, greedy=True)
        return self.model.tokenizer.decode(completion.tokens, skip_special_tokens=True)

    def evaluate(self, cfg: DictConfig) -> dict[str, float]:
        if cfg.task.id is None:
            raise UsageError("This run was trained with no task. Name one with task.id=...")
        generator = LocalGenerator(self.model, cfg.generation)
        return figures_of(play_held_out(make_task(cfg.task), generator, cfg))


def play_held_out(
    task: Task,
    generator: LocalGenerator,
    cfg: DictConfig,
    cancelled: Callable[[], bool] = lambda: False,
    **options: Any,
) -> list[ScoredGroup]:
    """One greedy chat for each prompt, or none if `cancelled`. Training's random state stays."""
    groups: list[ScoredGroup] = []
    with RandomStream(derive_seed(cfg.seed, "evaluation")).active():
        problems, size = task.held_out(cfg.eval.episodes), generator.batch_size
        for first in range(0, len(problems), size):
            if cancelled():
                return []
            some = problems[first : first + size]
            groups += play(task, some, generator, 1, greedy=True, **options)
    return groups


def figures_of(groups: Sequence[ScoredGroup]) -> dict[str, float]:
    scores = np.array([group.scores[0] for group in groups])
    lengths = [len(group.masks[0]) - group.masks[0].count(UNTRAINED) for group in groups]
    values = (scores.mean(), scores.std(), np.mean(lengths), len(groups))
    return dict(zip(FIGURES, map(float, values), strict=True))


def _chat(prompt: Any) -> list[Message]:
    if isinstance(prompt, str) or is_chat(prompt):
        return Problem(prompt).messages
    raise UsageError("A language model acts on text, or on messages with a role and content.")

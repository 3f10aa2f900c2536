"""Questions with known answers, from a JSON Lines file or a Hugging Face dataset."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torchrl_ext.errors import UsageError, missing_extra, unknown
from torchrl_ext.llm.tasks.answers import same_answer
from torchrl_ext.llm.tasks.task import Problem, Task, is_chat

_Rows = Iterable[tuple[str, Any]]  # each with its place, for messages
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")
_LARGEST_FILE = 2**30


def qa(
    path: str,
    held_out: str | None = None,
    subset: str | None = None,
    question: str = "question",
    answer: str = "answer",
    instruction: str | None = None,
) -> Task:
    """A reply that gives the answer, or one of a list of answers, scores 1.

    `held_out` is a second file or, for a dataset, a split: `test` or `validation` by default.
    """

    def problems(rows: _Rows) -> list[Problem]:
        return [_problem(row, place, question, answer, instruction or "") for place, row in rows]

    def score(problem: Problem, reply: str) -> float:
        return any(same_answer(reply, accepted) for accepted in problem.answer)

    local = Path(str(path)).expanduser()
    if local.is_file() or local.suffix.lower() in (".jsonl", ".json", ".ndjson"):
        training = _file_rows(local)
        testing = None if held_out is None else _file_rows(Path(str(held_out)).expanduser())
    else:
        training, testing = _dataset_rows(str(local if local.is_dir() else path), subset, held_out)
    return Task(problems(training), score, held_out=None if testing is None else problems(testing))


def _problem(row: Any, place: str, question: str, answer: str, instruction: str) -> Problem:
    if not isinstance(row, Mapping):
        raise UsageError(f'{place} is not an object like {{"question": ..., "answer": ...}}.')
    prompt, given = _field(row, place, "question", question), _field(row, place, "answer", answer)
    accepted = given if isinstance(given, list) else [given]
    if not accepted or not all(map(_is_answer, accepted)):
        raise UsageError(f"{place}: '{answer}' must be text or a number, not {given!r:.80}.")
    if isinstance(prompt, str) and prompt.strip():
        return Problem(f"{prompt.strip()}\n\n{instruction}".strip(), accepted)
    if not is_chat(prompt):
        raise UsageError(f"{place}: '{question}' must be text or a chat, not {prompt!r:.80}.")
    *earlier, last = prompt
    if last["role"] == "assistant":  # The model would be shown the answer.
        raise UsageError(f"{place}: the chat in '{question}' ends with a reply. Leave that out.")
    content = f"{last['content']}\n\n{instruction}" if instruction else last["content"]
    return Problem([*earlier, {**last, "content": content}], accepted)


def _is_answer(value: Any) -> bool:
    return isinstance(value, str | int | float) and value == value and bool(str(value).strip())


def _field(row: Mapping[str, Any], place: str, role: str, name: str) -> Any:
    if name in row:
        return row[name]
    for key, value in row.items():
        if key.strip().casefold() == str(name).casefold():
            return value
    raise UsageError(
        f"{place} has no '{name}'. Set task.kwargs.{role} to one of: {', '.join(row):.200}."
    )


def _file_rows(path: Path) -> _Rows:
    """Records may also be spread over lines, or be the items of one array."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise UsageError(f"{path} is over 1 GB. Give its folder, to read it as a dataset.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"Cannot read {path}: save it as UTF-8.") from None
    decoder, start, end, line, count = json.JSONDecoder(strict=False), 0, 0, 1, 0
    while (following := _BETWEEN_RECORDS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {line}, does not start valid JSON: {error}") from None
        for number, row in enumerate(value if isinstance(value, list) else [value], 1):
            count += 1
            yield f"{path}, {f'item {number}' if row is not value else f'line {line}'}", row
    if not count:
        raise UsageError(f"{path} holds no questions.")


def _dataset_rows(
    name: str, subset: str | None, held_out: str | None
) -> tuple[_Rows, _Rows | None]:
    try:
        import datasets
    except ModuleNotFoundError:
        raise missing_extra("A Hugging Face dataset", "llm") from None
    is_saved = any(Path(name, file).is_file() for file in ("dataset_dict.json", "state.json"))
    try:
        loaded = datasets.load_from_disk(name) if is_saved else datasets.load_dataset(name, subset)
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = " ".join(str(error.__cause__ or error).splitlines()[:2])
        hint = " Name it with task.kwargs.subset." if "Config name" in cause else ""
        raise UsageError(f"Cannot load the dataset {name}: {cause:.300}{hint}") from None
    splits = loaded if isinstance(loaded, Mapping) else {"train": loaded}
    if "train" not in splits and len(splits) > 1:
        raise UsageError(f"The dataset {name} has no train split, only {', '.join(splits)}.")
    training = "train" if "train" in splits else next(iter(splits))
    others = [split for split in splits if split != training]
    if held_out is None:
        held_out = next((split for split in ("test", "validation") if split in others), None)
    elif held_out not in others:
        raise unknown("split in task.kwargs.held_out", held_out, others)

    def rows(split: str) -> _Rows:
        return ((f"{name}, {split} row {i}", row) for i, row in enumerate(splits[split], 1))

    return rows(training), None if held_out is None else rows(held_out)

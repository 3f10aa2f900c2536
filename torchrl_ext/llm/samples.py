"""`samples.jsonl`: a few rollouts with their scores, from all along a run."""

from __future__ import annotations

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torchrl_ext.llm.groups import UNTRAINED, ScoredGroup
from torchrl_ext.training.files import naming_failures, write_text

_MOST_BYTES, _PER_CALL = 2_000_000, 4
_MOST_MESSAGES, _LONGEST_TEXT = 12, 2_000


class Samples:
    def __init__(self, run_dir: Path, up_to_frames: int) -> None:
        """Keeps those up to `up_to_frames`. A resumed run will play the later ones again."""
        self.path = run_dir / "samples.jsonl"
        self._latest: dict[str, int] = {}
        if self.path.exists():
            kept = [row for row in self._rows() if row["frames"] <= up_to_frames]
            self._latest = {row["kind"]: row["frames"] for row in kept}
            write_text(self.path, _lines(kept))

    def add(
        self,
        frames: int,
        groups: Sequence[ScoredGroup],
        kind: str = "train",
        tokenizer: Any = None,
    ) -> None:
        """The best and worst of the first groups. `tokenizer` reads those without `messages`."""
        if self._latest.get(kind) == frames or not groups:
            return
        self._latest[kind] = frames
        rows = (
            {"frames": frames, "kind": kind, "score": group.scores[i]} | _text(group, i, tokenizer)
            for group in groups
            for i in _extremes(group.scores)
        )
        with naming_failures(self.path), self.path.open("ab") as file:
            file.write(_lines(list(itertools.islice(rows, _PER_CALL))).encode())
        if self.path.stat().st_size > _MOST_BYTES:
            self._thin()

    def _rows(self) -> list[dict[str, Any]]:
        # A killed run may have left half a line.
        return [json.loads(line) for line in self.path.read_bytes().split(b"\n")[:-1]]

    def _thin(self) -> None:
        """Keep one call for each stretch of frames, so that the whole run stays covered."""
        rows = self._rows()
        stretches, span = len(rows) // _PER_CALL, max(row["frames"] for row in rows) + 1
        while len(_lines(rows).encode()) > _MOST_BYTES / 2 and (stretches := stretches // 2):
            first: dict[tuple[str, int], int] = {}
            for row in rows:
                first.setdefault((row["kind"], row["frames"] * stretches // span), row["frames"])
            kept = {(kind, frames) for (kind, _), frames in first.items()}
            rows = [row for row in rows if (row["kind"], row["frames"]) in kept]
        write_text(self.path, _lines(rows))


def _extremes(scores: Sequence[float]) -> list[int]:
    order = sorted(range(len(scores)), key=scores.__getitem__)
    return list(dict.fromkeys(order[-1:] + order[:1]))


def _text(group: ScoredGroup, index: int, tokenizer: Any) -> dict[str, Any]:
    if group.messages and len(group.messages) == group.size:
        turns = [(message["role"], message["content"]) for message in group.messages[index]]
    elif tokenizer:
        pairs = zip(group.tokens[index], group.masks[index], strict=True)
        turns = [
            ("user" if is_given else "assistant", tokenizer.decode([token for token, _ in run]))
            for is_given, run in itertools.groupby(pairs, lambda pair: pair[1] == UNTRAINED)
        ]
    else:
        turns = []
    shown = turns[-_MOST_MESSAGES:]
    return {"messages": [{"role": f"{r!s:.40}", "content": _clipped(str(c))} for r, c in shown]}


def _clipped(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} […] {text[-half:]}"


def _lines(rows: Sequence[dict[str, Any]]) -> str:
    """What a terminal or an editor would act on, such as an escape or a line break, is escaped."""
    lines = (json.dumps(row, ensure_ascii=False) for row in rows)
    return "".join(
        (line if line.isprintable() else json.dumps(json.loads(line))) + "\n" for line in lines
    )

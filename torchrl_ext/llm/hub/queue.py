"""The groups that wait for the trainer, oldest first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from torchrl_ext.llm.hub.batching import summing_to
from torchrl_ext.llm.hub.journal import Entry


class Queue:
    """Keeps running totals, since envs ask for them ten times a second."""

    def __init__(self) -> None:
        self.groups = self.bytes = 0
        """Parked groups included."""
        self.sequences = Counter[int | None]()
        """Of each env's ready groups."""
        self.sizes = Counter[int]()
        self._ready: dict[int, Entry] = {}
        self._parked: defaultdict[int | None, list[Entry]] = defaultdict(list)

    def ready(self) -> list[Entry]:
        return sorted(self._ready.values())

    def parked(self, env: int | None) -> int:
        return sum(entry.size for entry in self._parked.get(env, ()))

    def add(self, entry: Entry) -> None:
        self._count(entry, 1)
        self._release([entry])

    def park(self, entry: Entry, group_size: int, most: int) -> None:
        """Holds a short group until it adds up to `group_size` with others of its env.

        Sizes that never do so would wait for ever, so all go on once `most` sequences are held.
        """
        self._count(entry, 1)
        parked = self._parked[entry.env]
        parked.append(entry)
        if whole := summing_to(parked, group_size):
            self._release(whole)
            parked[:] = [entry for entry in parked if entry.id not in self._ready]
        if self.parked(entry.env) >= most:
            self.unpark(entry.env)

    def unpark(self, env: int | None) -> None:
        self._release(self._parked.pop(env, []))

    def unpark_all(self) -> None:
        for env in list(self._parked):
            self.unpark(env)

    def remove(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            del self._ready[entry.id]
            self._count(entry, -1)
            self.sequences[entry.env] -= entry.size
            self.sizes[entry.size] -= 1
        self.sequences, self.sizes = +self.sequences, +self.sizes

    def _count(self, entry: Entry, sign: int) -> None:
        self.groups += sign
        self.bytes += sign * entry.length

    def _release(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._ready[entry.id] = entry
            self.sequences[entry.env] += entry.size
            self.sizes[entry.size] += 1

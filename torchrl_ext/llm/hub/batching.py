"""Which whole groups make a batch of an exact size."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable, Mapping

from torchrl_ext.llm.hub.journal import Entry


def summing_to(entries: Iterable[Entry], total: int) -> list[Entry] | None:
    """Groups with `total` sequences in all. An older one is passed over only if it cannot fit."""
    candidates, seen = [], Counter[int]()
    for entry in entries:
        if seen[entry.size] + entry.size <= total:
            seen[entry.size] += entry.size
            candidates.append(entry)
    # Bit n of `sums[i]` says whether some of the last i candidates add up to n.
    sums, within = [1], (2 << total) - 1
    for entry in reversed(candidates):
        sums.append((sums[-1] | sums[-1] << entry.size) & within)
    if not sums.pop() >> total & 1:
        return None
    chosen = []
    for entry in candidates:
        later = sums.pop()
        if entry.size <= total and later >> (total - entry.size) & 1:
            chosen.append(entry)
            total -= entry.size
    return chosen


def can_fill(sizes: Mapping[int, int], total: int) -> bool:
    """Whether so many groups of each size could make `total` sequences."""
    samples = (Entry(0, None, s, 0, 0) for s, n in sizes.items() for _ in range(min(n, total // s)))
    return summing_to(samples, total) is not None


def quotas(allocations: Mapping[int, float], batch_size: int) -> dict[int, int]:
    """Each env's least number of sequences. Allocations that pass 1 in all are scaled down."""
    scale = batch_size / max(1, sum(allocations.values()))
    # Without the nudge, 0.29 of 100 would be 28.
    least = {env: int(share * scale + 1e-9) for env, share in allocations.items()}
    return {env: count for env, count in least.items() if count}


def choose(entries: list[Entry], batch_size: int, least: Mapping[int, int]) -> list[Entry] | None:
    """The next batch, or None while there are too few groups, or too few of an env's."""
    lines: dict[int, deque[Entry]] = {}
    for entry in entries:
        if entry.env is not None and entry.env in least:
            lines.setdefault(entry.env, deque()).append(entry)
    if any(sum(entry.size for entry in lines.get(env, ())) < least[env] for env in least):
        return None
    # Whole groups may overshoot the quotas past the batch's size. So envs take turns, starting
    # with the one that has waited longest, and the last turns are given up if they do not fit.
    reserved, owed, turns = [], dict(least), deque(lines)
    while turns:
        env = turns.popleft()
        reserved.append(lines[env].popleft())
        owed[env] -= reserved[-1].size
        if owed[env] > 0:
            turns.append(env)
    room = batch_size - sum(entry.size for entry in reserved)
    while room < 0:
        room += reserved.pop().size
    while True:
        taken = set(reserved)
        rest = summing_to((entry for entry in entries if entry not in taken), room)
        if rest is not None:
            return sorted(reserved + rest)
        # More groups may yet complete the batch, unless two batches' worth have failed to.
        if not reserved or sum(entry.size for entry in entries) < 2 * batch_size:
            return None
        room += reserved.pop().size

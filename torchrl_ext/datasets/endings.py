"""Where a flat file's episodes end, and which of them end in a terminal state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torchrl_ext.errors import UsageError, notify

Flags = NDArray[np.bool_]


class Marks(NamedTuple):
    """One of a file's arrays, as the rows at which it ends an episode."""

    label: str
    ends: Flags


def marks_of(name: str, role: str, label: str, values: NDArray[Any]) -> Marks:
    if role == "episode_ids":
        return Marks(label, np.append(values[1:] != values[:-1], False))
    if len(bad := np.flatnonzero((values != 0) & (values != 1))):
        raise UsageError(
            f"In {name}, '{label}' must hold only 0 and 1, but row {bad[0]:,} is {values[bad[0]]}."
        )
    flags = values.astype(bool)
    return Marks(label, np.append(flags[1:], False) if role == "episode_starts" else flags)


def lengths_of(ends: Flags) -> NDArray[np.int64]:
    return np.diff(np.flatnonzero(ends), prepend=-1)


def find_endings(
    name: str,
    marks: Mapping[str, Marks],
    rows: int,
    jumps: Flags | None,
    time_limit: int | None,
    kind: str | None,
) -> tuple[Flags, Flags]:
    """The last row of each episode, and those of them that are terminal.

    `jumps` are the rows whose next observation is not the following row's, if that is known.
    """
    flagged = np.zeros(rows, bool)
    for each in marks.values():
        flagged |= each.ends
    ends = flagged.copy()
    ends[-1] = True
    terminals, timeouts = marks.get("terminals"), marks.get("timeouts")
    others = [each for role, each in marks.items() if role not in ("terminals", "timeouts")]
    if not marks and not (time_limit or (kind and jumps is not None)):
        raise UsageError(
            f"{name} has no 'terminals', 'dones' or 'timeouts' to say where episodes end. If all "
            "ran to a time limit, give its steps as dataset.time_limit."
        )
    if jumps is not None:
        if unmarked := np.count_nonzero(jumps & ~ends):
            notify(
                f"In {name}, the next observation differs from the following row's at "
                f"{unmarked:,} unmarked rows. An episode is cut short at each."
            )
        ends |= jumps
    elif not (timeouts or others):  # Nothing in the file would show a timeout.
        if time_limit:
            ends = _cut(name, ends, time_limit)
        elif not kind:
            assert terminals
            raise UsageError(
                f"{name} has '{terminals.label}' but no 'timeouts' or 'next_observations', so a "
                "time limit would join episodes unseen. Give its steps as dataset.time_limit, or "
                "dataset.ends=terminal if there was none."
            )

    if terminals and (timeouts or others):
        return ends, terminals.ends
    if timeouts:
        if not others:
            notify(f"{name} has no 'terminals', so every episode counts as cut short.")
        return ends, flagged & ~timeouts.ends
    if not marks:
        return ends, ends & (kind == "terminal")
    return ends, _terminal_among(name, terminals or others[0], flagged, ends, time_limit, kind)


def _cut(name: str, ends: Flags, time_limit: int) -> Flags:
    lengths = lengths_of(ends)
    steps = np.arange(1, len(ends) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    cut = ends | (steps % time_limit == 0)
    if added := np.count_nonzero(cut & ~ends):
        notify(f"In {name}, {added:,} episodes are ended by a time limit of {time_limit:,} steps.")
    return cut


def _terminal_among(
    name: str, marks: Marks, flagged: Flags, ends: Flags, time_limit: int | None, kind: str | None
) -> Flags:
    """One array marks ends, and does not say of which kind."""
    if kind or not flagged.any():
        return flagged & (kind == "terminal")
    lengths, terminal = lengths_of(ends), flagged.copy()
    longest, stops = lengths.max(), np.flatnonzero(ends)
    if time_limit:
        if longest > time_limit:
            raise UsageError(
                f"In {name}, '{marks.label}' makes an episode of {longest:,} steps, beyond the "
                f"time limit of {time_limit:,}. Give the right one as dataset.time_limit."
            )
        terminal[stops[lengths == time_limit]] = False
    elif (count := np.count_nonzero(flagged[stops] & (lengths == longest))) > 1:
        raise UsageError(
            f"In {name}, '{marks.label}' ends {count:,} episodes after {longest:,} steps and none "
            f"later. If that is a time limit, add dataset.time_limit={longest}. If they are "
            "terminal states, add dataset.ends=terminal."
        )
    notify(
        f"{name} has no 'timeouts'. Of the {np.count_nonzero(flagged):,} ends in '{marks.label}', "
        f"{np.count_nonzero(terminal):,} count as terminal, going by the episodes' lengths."
    )
    return terminal

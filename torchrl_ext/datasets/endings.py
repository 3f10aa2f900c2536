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


def runs_on(
    name: str,
    marks: Mapping[str, Marks],
    jumps: Flags,
    moves: Flags,
    time_limit: int | None,
    kind: str | None,
) -> bool:
    """Whether an episode's last next observation may be the first of the following episode.

    At `jumps` it is not the following row's observation, and at `moves` not the row's own.
    """
    marked = np.flatnonzero(np.any([each.ends for each in marks.values()], 0))
    within = marked[marked < len(jumps) - 1]
    if not len(within):
        is_open = not (kind or len(marked)) and marks.keys() <= {"terminals", "dones"}
        return not jumps[:-1].any() and (len(jumps) > time_limit if time_limit else is_open)
    joins = np.count_nonzero(moves[within] & ~jumps[within])
    if joins <= (len(within) / 2 if jumps[within].any() else 0):  # Some may match by chance.
        return False
    if len(breaks := np.setdiff1d(np.flatnonzero(jumps[:-1]), within)):
        raise UsageError(
            f"In {name}, 'next_observations' runs on into the following episode at {joins:,} "
            f"ends, yet breaks off at row {breaks[0]:,}. Mark each such row in 'timeouts'."
        )
    return True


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
    if marks.keys() == {"dones"} and (kind == "terminal" or not marks["dones"].ends.any()):
        marks = {"terminals": marks["dones"]}  # Such an array says nothing of timeouts.
    flagged = np.zeros(rows, bool)
    for each in marks.values():
        flagged |= each.ends
    ends = flagged.copy()
    ends[-1] = True
    terminals, timeouts = marks.get("terminals"), marks.get("timeouts")
    others = [each for role, each in marks.items() if role not in ("terminals", "timeouts")]
    unmarked = 0 if jumps is None else np.count_nonzero(jumps & ~ends)
    # The env's time limit alone settles nothing, as flags of another name may have been ignored.
    if not marks and not (kind and (time_limit or jumps is not None)):
        raise UsageError(
            f"{name} has no 'terminals', 'dones' or 'timeouts' to say where episodes end. If all "
            "ran to a time limit, add dataset.ends=timeout, with its steps as dataset.time_limit."
        )
    if timeouts and len(marks) == 1 and kind != "timeout" and (jumps is None or unmarked):
        raise UsageError(
            f"{name} has '{timeouts.label}' but no 'terminals' or 'dones'. If no episode reached "
            "a terminal state, add dataset.ends=timeout."
        )
    if jumps is not None:
        if unmarked:
            notify(
                f"In {name}, the next observation differs from the following row's at "
                f"{unmarked:,} unmarked rows. An episode is cut short at each."
            )
        ends |= jumps
    elif timeouts or others:
        _refuse_overlong(name, timeouts or others[0], ends, time_limit)
    elif time_limit:  # Nothing in the file would show a timeout.
        ends = _cut(name, ends, time_limit)
    elif terminals and not kind:
        raise UsageError(
            f"{name} has '{terminals.label}' but no 'timeouts' or 'next_observations', so a "
            "time limit would join episodes unseen. Give its steps as dataset.time_limit, or "
            "dataset.ends=terminal if there was none."
        )

    if terminals and timeouts:
        return ends, _terminal_beside(name, terminals, timeouts, kind)
    if terminals and others:
        return ends, terminals.ends
    if timeouts:
        return ends, flagged & ~timeouts.ends
    if not marks:
        return ends, ends & (kind == "terminal")
    only = terminals or others[0]
    if kind or not flagged.any():
        return ends, flagged & (kind == "terminal")
    if unmarked > rows / 2:
        raise UsageError(
            f"The rows of {name} are not in the order of play, so nothing shows what "
            f"'{only.label}' marks. Add 'timeouts', or dataset.ends=terminal or =timeout."
        )
    return ends, _terminal_by_length(name, only, ends, time_limit)


def refuse_reset_steps(name: str, rewards: NDArray[Any], ends: Flags) -> None:
    """Gymnasium's vector envs spend an unpaid step on going from one episode to the next."""
    starts = np.flatnonzero(ends[:-1]) + 1
    is_paid = np.delete(rewards, starts) != 0
    if len(starts) > 1 and not rewards[starts].any() and is_paid[0] and is_paid.mean() > 0.9:
        raise UsageError(
            f"In {name}, 'rewards' is 0 after each episode's end, as at row {starts[0]:,}. Those "
            "are a vector env's reset steps, which join two episodes. Leave their rows out."
        )


def _refuse_overlong(name: str, marks: Marks, ends: Flags, time_limit: int | None) -> None:
    if time_limit and (longest := lengths_of(ends).max()) > time_limit:
        raise UsageError(
            f"In {name}, '{marks.label}' makes an episode of {longest:,} steps, beyond the time "
            f"limit of {time_limit:,}. Mark each episode's end, or give the right "
            "dataset.time_limit."
        )


def _terminal_beside(name: str, terminals: Marks, timeouts: Marks, kind: str | None) -> Flags:
    """A last step may be both by chance. If all are, `terminals` may hold old Gym's `done`."""
    count = np.count_nonzero(timeouts.ends)
    if kind is None and count > 1 and terminals.ends[timeouts.ends].all():
        raise UsageError(
            f"In {name}, '{terminals.label}' is also set at all {count:,} '{timeouts.label}'. Add "
            "dataset.ends=timeout if those episodes were only cut short, or else =terminal."
        )
    return terminals.ends & ~timeouts.ends if kind == "timeout" else terminals.ends


def _cut(name: str, ends: Flags, time_limit: int) -> Flags:
    lengths = lengths_of(ends)
    steps = np.arange(1, len(ends) + 1) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    cut = ends | (steps % time_limit == 0)
    if added := np.count_nonzero(cut & ~ends):
        notify(f"In {name}, {added:,} episodes are ended by a time limit of {time_limit:,} steps.")
    return cut


def _terminal_by_length(name: str, marks: Marks, ends: Flags, time_limit: int | None) -> Flags:
    """One array marks ends, and does not say of which kind."""
    _refuse_overlong(name, marks, ends, time_limit)
    flagged, lengths, terminal = marks.ends, lengths_of(ends), marks.ends.copy()
    longest, stops = lengths.max(), np.flatnonzero(ends)
    if time_limit:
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

"""A file with one row for each step, as D4RL saves them, as a table."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from torchrl_ext.datasets.array_files import Roles, StoredArray, opened
from torchrl_ext.datasets.columns import REWARD_SPACE, Converter, Room, blocks, clip_actions
from torchrl_ext.datasets.dataset import REWARD, Dataset, episode_columns, episode_returns
from torchrl_ext.datasets.endings import (
    Flags,
    find_endings,
    lengths_of,
    marks_of,
    refuse_reset_steps,
    runs_on,
)
from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Arrays, Key, Leaf
from torchrl_ext.errors import UsageError, notify

_MARKS = ("terminals", "timeouts", "dones", "episode_starts", "episode_ids")
_MOST_CHOICES, _UNFILLED_ROWS = 10_000, 8


def read_flat(
    name: str,
    path: Path,
    group: Group | None,
    time_limit: int | None,
    ends: str | None,
    actions: str | None,
    memory_map: bool | None,
) -> Dataset:
    with opened(name, path) as roles:
        rows = _check_shapes(name, roles)
        marks = {
            role: marks_of(name, role, array.label, array.rows(slice(0, rows)).ravel())
            for role in _MARKS
            for array in roles.get(role, {}).values()
        }
        if group is None:
            observed = {k: _observation_space(v) for k, v in roles["observations"].items()}
            acted = {k: _action_space(name, v, actions) for k, v in roles["actions"].items()}
            group = Group(_nested(observed), _nested(acted))
        else:
            group = Group(group.observation_space, group.action_space)
        room = Room(name, group, rows, memory_map)
        now = _read(name, roles, "observations", group.observations, room)
        taken = _read(name, roles, "actions", group.actions, room)
        taken |= {REWARD: _column(name, roles["rewards"][()], REWARD_SPACE, room)}
        after = None
        if "next_observations" in roles:
            after = _read(name, roles, "next_observations", group.observations, room)

    _refuse_unfilled(name, [*now.values(), *taken.values(), *(m.ends for m in marks.values())])
    jumps = None
    if after is not None:
        jumps = np.append(_differ(after, now, 1, rows - 1), True)
        if runs_on(name, marks, jumps, _differ(after, now, 0, rows), time_limit, ends):
            notify(
                f"In {name}, the next observations run on into the following episodes, so the "
                "file is read as if it had none."
            )
            after = jumps = None
    last, terminal = find_endings(name, marks, rows, jumps, time_limit, ends)
    lengths = lengths_of(last)
    returns = episode_returns(taken[REWARD], lengths)
    terminated = terminal[last]
    if after is None:
        refuse_reset_steps(name, taken[REWARD][:, 0], last)
        kept, here, following = _pairs(name, roles, last, terminal)
        if not len(kept):
            raise UsageError(f"{name} holds no transitions: no step is followed by another.")
        lengths = np.diff(np.searchsorted(kept, np.flatnonzero(last), "right"), prepend=0)
        after = {
            key: _gathered(
                column, following, room.column(len(kept), column.shape[1:], column.dtype)
            )
            for key, column in now.items()
        }
        now = {key: _gathered(column, here, column) for key, column in now.items()}
        taken = {key: _gathered(column, kept, column) for key, column in taken.items()}
    columns = now | taken | {("next", *key): column for key, column in after.items()}
    columns |= episode_columns(lengths[lengths > 0], terminated[lengths > 0])
    clip_actions(name, group, columns)
    return Dataset(name, group, columns, returns[lengths > 0])


def _check_shapes(name: str, roles: Roles) -> int:
    rewards = roles["rewards"][()]
    for role, arrays in roles.items():
        for array in arrays.values():
            if role in ("rewards", *_MARKS) and np.prod(array.shape[1:]) != 1:
                raise UsageError(
                    f"In {name}, '{array.label}' has shape {array.shape}, and must have one "
                    "number in each row. Save one row for each step, episode after episode."
                )
    first = next(iter(roles["observations"].values()))
    has_finals = "next_observations" not in roles and len(first) > len(rewards)
    for role, arrays in roles.items():
        model = first if has_finals and role == "observations" else rewards
        for array in arrays.values():
            if len(array) != len(model):
                raise UsageError(
                    f"In {name}, '{array.label}' has {len(array):,} rows, but '{model.label}' "
                    f"has {len(model):,}."
                )
    return len(rewards)


def _refuse_unfilled(name: str, columns: list[NDArray[Any]]) -> None:
    """A replay buffer that is saved whole ends in the rows that it has yet to fill."""
    tails = [column[-_UNFILLED_ROWS:] for column in columns]
    # Choices and single numbers may well stay at 0, as in a grid's first cell.
    if tails[0].size > len(tails[0]) == _UNFILLED_ROWS and not any(map(np.any, tails)):
        raise UsageError(
            f"In {name}, 'observations', 'actions' and 'rewards' end in rows of zeros. Save only "
            "the rows that were filled."
        )


def _nested(leaves: Mapping[Key, Leaf]) -> spaces.Space[Any]:
    if () in leaves:
        return leaves[()]
    heads = sorted({place[0] for place in leaves})
    parts = ({place[1:]: leaf for place, leaf in leaves.items() if place[0] == h} for h in heads)
    return spaces.Dict([(head, _nested(part)) for head, part in zip(heads, parts, strict=True)])


def _observation_space(array: StoredArray) -> Leaf:
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape[1:] or (1,), np.uint8)
    return spaces.Box(-np.inf, np.inf, array.shape[1:] or (1,))


def _action_space(name: str, array: StoredArray, kind: str | None) -> Leaf:
    shape, lows, highs, is_whole = array.shape[1:], [], [], True
    for rows in blocks(array.shape):
        values = Converter(name, array.label, spaces.Box(-np.inf, np.inf, shape))(
            array.rows(rows), rows.start
        )
        lows.append(values.min(0))
        highs.append(values.max(0))
        is_whole = is_whole and bool((values == np.rint(values)).all())
    low, high = np.min(lows, 0), np.max(highs, 0)
    is_single = low.size == 1
    if kind is None and is_whole and (array.dtype.kind == "f" or not is_single):
        raise UsageError(
            f"In {name}, '{array.label}' holds whole numbers, as {array.dtype} of shape "
            f"{array.shape}. Name the env, or add dataset.actions=discrete or =continuous."
        )
    if kind == "discrete" or (kind is None and is_whole):
        start = np.minimum(low, 0).astype(np.int64)
        if not is_whole or (high - start).max() >= _MOST_CHOICES:
            raise UsageError(
                f"In {name}, '{array.label}' must hold whole numbers below {_MOST_CHOICES:,} to "
                "be discrete. Add dataset.actions=continuous."
            )
        sizes = (high - start + 1).astype(np.int64)
        space: Leaf = (
            spaces.MultiDiscrete(sizes, start=start)
            if not is_single
            else (spaces.Discrete(sizes.item(), start=start.item()))
        )
    else:
        reach = np.maximum(np.maximum(-low, high), 1).reshape(shape or (1,))
        space = spaces.Box(-reach, reach)
    notify(f"{name} names no env, so its values set the space of '{array.label}': {space}.")
    return space


def _read(name: str, roles: Roles, role: str, leaves: Mapping[Key, Leaf], room: Room) -> Arrays:
    arrays = roles[role]
    if {key[1:] for key in leaves} != arrays.keys():
        wanted = ", ".join("/".join((role, *key[1:])) for key in leaves)
        found = ", ".join(array.label for array in arrays.values())
        raise UsageError(f"{name} must have the arrays {wanted}, but has {found}.")
    return {key: _column(name, arrays[key[1:]], leaf, room) for key, leaf in leaves.items()}


def _column(name: str, array: StoredArray, leaf: Leaf, room: Room) -> NDArray[Any]:
    convert = Converter(name, array.label, leaf)
    column = room.column(len(array), convert.shape, convert.dtype)
    for rows in blocks(array.shape):
        column[rows] = convert(array.rows(rows), rows.start)
    return column


def _differ(after: Arrays, now: Arrays, shift: int, rows: int) -> Flags:
    """Whether each row of `after` differs from the row of `now` that is `shift` further on."""
    differ = np.zeros(rows, bool)
    for key, column in now.items():
        for block in blocks((rows, *column.shape[1:])):
            unlike = after[key][block] != column[block.start + shift : block.stop + shift]
            differ[block] |= unlike.reshape(len(unlike), -1).any(1)
    return differ


def _pairs(name: str, roles: Roles, last: Flags, terminal: Flags) -> tuple[NDArray[Any], ...]:
    """The steps whose outcome is known, and the rows of their observations before and after."""
    observations = next(iter(roles["observations"].values()))
    spare, episodes = len(observations) - len(last), np.count_nonzero(last)
    steps = np.arange(len(last))
    if spare == episodes:  # Each episode's final observation has a row of its own.
        here = steps + np.cumsum(last) - last
        return steps, here, here + 1
    if spare > 1:
        raise UsageError(
            f"In {name}, '{observations.label}' has {len(observations):,} rows for {len(last):,} "
            f"steps in {episodes:,} episodes. It needs one per step, or one more per episode."
        )
    kept = np.flatnonzero(~last | terminal)
    if dropped := len(last) - len(kept):
        notify(
            f"{name} lacks the final observations of {dropped:,} episodes that were cut short, "
            "so their last steps are left out."
        )
    # Nothing is bootstrapped from a terminal state, so the observation before stands in for it.
    return kept, kept, kept + ~last[kept]


def _gathered(column: NDArray[Any], rows: NDArray[Any], into: NDArray[Any]) -> NDArray[Any]:
    """`into` may be `column` itself, since no row moves to a later place."""
    for block in blocks((len(rows), *column.shape[1:])):
        into[block] = column[rows[block]]
    return into[: len(rows)]

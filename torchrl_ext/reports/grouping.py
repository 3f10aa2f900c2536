"""Which task and which setting each run belongs to, and short distinct names for them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any

from matplotlib.ticker import EngFormatter

from torchrl_ext.config.keys import CIRCUMSTANCES, flatten, is_schedule, is_within
from torchrl_ext.config.loader import Loader
from torchrl_ext.errors import unknown
from torchrl_ext.reports.runs import StoredRun

# These decide what a score means.
_TASK_KEYS = (
    "env.suite",
    "env.id",
    "env.kwargs",
    "env.scenario",
    "env.max_steps",
    "eval.max_steps",
    "task",
    "generation.max_new_tokens",
)
# These change speed, rounding or what is recorded, and not what is learned.
_IGNORED_KEYS = (
    *CIRCUMSTANCES,
    *("seed", "eval", "env.workers", "collector.timeout", "buffer.storage", "hub.address"),
)
# What a run was given, or played against. Recipes that differ in these had no equal chance.
_GIVEN_KEY = re.compile(r"dataset\.id|start_from|groups\.[^.]+\.(player|frozen)")
_LONGEST_NAME = 48

_Values = dict[str, str]

abbreviated = EngFormatter(sep="")


def grouped[Item, Key: Hashable](
    items: Iterable[Item], key: Callable[[Item], Key]
) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def assign(runs: Sequence[StoredRun], by: Collection[str] = ()) -> None:
    """Give each run its `task`, `setting` and `differences`. Keys in `by` are never ignored."""
    defaults = flatten(Loader().load("base"))  # for runs that are older than a key
    values = {run.folder: _as_text(defaults | run.config) for run in runs}
    known = {key for each in values.values() for key in each} | defaults.keys()
    for key in by:
        if not _within(known, [key]):
            raise unknown("key", key, known)
    of_task = _within(known, _TASK_KEYS) - _within(known, by)
    of_setting = known - of_task - _within(known, _IGNORED_KEYS) | _within(known, by)

    def varying(group: Iterable[StoredRun], keys: Iterable[str]) -> set[str]:
        rows = [values[run.folder] for run in group]
        return {key for key in keys if len({row.get(key) for row in rows}) > 1}

    def picked(run: StoredRun, keys: Iterable[str]) -> _Values:
        return {key: values[run.folder].get(key, "null") for key in sorted(keys)}

    def varying_within_a_task(group: Iterable[StoredRun]) -> set[str]:
        by_task = grouped(group, lambda run: run.task).values()
        return set().union(*(varying(same, of_setting) for same in by_task))

    tasks = []
    for env, same_env in grouped(runs, _env_or_task).items():
        keys = varying(same_env, of_task)
        for same in grouped(same_env, lambda run: str(picked(run, keys))).values():  # noqa: B023
            tasks.append((env, _brief(picked(same[0], keys)), "", same))
    for name, (*_, same) in zip(_names(tasks), tasks, strict=True):
        for run in same:
            run.task = name

    # A key that changes only with the task, such as a budget for each env, makes no new setting.
    settings = []
    unequal = varying_within_a_task(runs)
    budgets_differ, given = "frames" in unequal, set(filter(_GIVEN_KEY.fullmatch, unequal))
    for recipe, same_recipe in grouped(runs, lambda run: _text(run.config["recipe"])).items():
        shown = varying(same_recipe, of_setting)
        for run in same_recipe:
            own = picked(run, shown | given & values[run.folder].keys())
            run.differences = " ".join(f"{key}={value}" for key, value in own.items())
        for role, same_role in grouped(same_recipe, lambda run: run.role).items():
            keys = varying_within_a_task(same_role)
            for same in grouped(same_role, lambda run: str(picked(run, keys))).values():  # noqa: B023
                details, budget = _brief(picked(same[0], keys - {"frames"})), ""
                if len(details) > _LONGEST_NAME:  # as when a preset changes many keys
                    details = _as_swept(same) or details
                if budgets_differ and not varying(same, ["frames"]):
                    budget = f" ({abbreviated(same[0].config['frames'])} frames)"
                settings.append((f"{recipe} {role}".strip(), details, budget, same))
    for name, (*_, same) in zip(_names(settings), settings, strict=True):
        for run in same:
            run.setting = name


def _env_or_task(run: StoredRun) -> str:
    return _text(run.config.get("env.id") or run.config.get("task.id"))


def _within(keys: Iterable[str], parents: Collection[str]) -> set[str]:
    return {key for key in keys if any(is_within(key, parent) for parent in parents)}


def _as_text(config: Mapping[str, Any]) -> _Values:
    values = {_text(key): _text(value) for key, value in config.items() if value not in (None, {})}
    if "start_from" in values:  # Seeds that each go on from their own earlier run are one setting.
        own = rf"\bseed={re.escape(values.get('seed', ''))}\b"
        values["start_from"] = re.sub(own, "seed=*", values["start_from"])
    return values


def _text(value: Any) -> str:
    """On one line, and the same for equal values such as 1 and 1.0."""
    if is_schedule(value):
        rest = {key: each for key, each in value.items() if key not in ("start", "end")}
        return f"{_text(value['start'])}→{_text(value['end'])}{_text(rest) if rest else ''}"
    if isinstance(value, Mapping):
        return "{" + ",".join(sorted(f"{_text(k)}:{_text(v)}" for k, v in value.items())) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_text, value)) + "]"
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def _brief(values: _Values) -> str:
    """Keys by their last part where that is clear, and long decimals rounded."""
    lasts = Counter(key.rpartition(".")[2] for key in values)
    parts = []
    for key, value in values.items():
        last = key.rpartition(".")[2]
        name = last if lasts[last] == 1 and last not in ("id", "name", "size") else key
        rounded = re.sub(r"\d\.\d{6,}(e-\d+)?", lambda found: f"{float(found[0]):.4g}", value)
        parts.append(f"{name}={rounded}")
    return " ".join(parts)


def _as_swept(runs: Sequence[StoredRun]) -> str:
    """The overrides, other than the seed, that a sweep named all of their folders by."""
    each = [set(re.findall(r"(?:^|,)((?!seed=)[\w.]+=[^,]+)", run.folder.name)) for run in runs]
    return " ".join(sorted(map(_text, set.intersection(*each))))


def _names(groups: Sequence[tuple[str, str, str, object]]) -> list[str]:
    """A stem and its details, or a stem and a number if those are too long or not unique.

    Either ends in its suffix.
    """
    full = [f"{stem} {details}".strip() + suffix for stem, details, suffix, _ in groups]
    counts, numbers, names = Counter(full), Counter[str](), []
    for name, (stem, details, suffix, _) in zip(full, groups, strict=True):
        is_clear = counts[name] == 1 and len(details) <= _LONGEST_NAME
        while not is_clear:
            numbers[stem] += 1
            name = f"{stem} #{numbers[stem]}{suffix}"
            is_clear = name not in counts
        names.append(name)
    return names

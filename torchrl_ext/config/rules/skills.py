"""The keys of scenarios, curricula and the skills recipe."""

from typing import Any

from torchrl_ext.config.rules.kinds import (
    FLAG,
    MAPPING,
    NUMBER,
    SHARE,
    Rule,
    count,
    list_of,
    one_of,
    or_else,
)


def _is_variable(value: Any) -> bool:
    match value:
        case {"between": ends} if len(value) == 1:
            return list_of(NUMBER, 2).accepts(ends) and ends[0] <= ends[1]
        case {"one_of": [_, *_]} if len(value) == 1:
            return True
    return not MAPPING.accepts(value)


def _is_scenario(value: Any) -> bool:
    return MAPPING.accepts(value) and all(
        bool(item) and list_of(SCENARIO).accepts(item) if name == "one_of" else _is_variable(item)
        for name, item in value.items()
    )


SCENARIO = Rule(
    "a mapping like {level: 3, mass: {between: [1, 2]}, floor: {one_of: [ice, sand]}}", _is_scenario
)
_ENDING = one_of("reported", "terminated", "truncated")

CHANGEABLE = ("agent", "jobs", "on_ray")

RULES: dict[str, Rule] = {
    "env.scenario": SCENARIO,
    "env.curriculum.lessons": list_of(SCENARIO),
    "env.curriculum.success": _ENDING._replace(
        expected=f"{_ENDING.expected}, or the return to reach",
        accepts=lambda v: _ENDING.accepts(v) or NUMBER.accepts(v),
    ),
    "env.curriculum.threshold": SHARE,
    "env.curriculum.episodes": count(1),
    "agent": MAPPING,
    "jobs": or_else(count(1), "auto"),
    "on_ray": FLAG,
}

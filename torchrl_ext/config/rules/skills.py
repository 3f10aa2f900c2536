"""The keys of scenarios, curricula and the skills recipe."""

from typing import Any

from torchrl_ext.config.rules.kinds import (
    MAPPING,
    NUMBER,
    SHARE,
    Rule,
    count,
    list_of,
    one_of,
)


def _is_variable(value: Any) -> bool:
    match value:
        case {"between": ends} if len(value) == 1:
            return list_of(NUMBER, 2).accepts(ends) and ends[0] <= ends[1]
        case {"one_of": [_, *_]} if len(value) == 1:
            return True
    return not MAPPING.accepts(value)


def _is_scenario(value: Any) -> bool:
    options = value if isinstance(value, list) and value else [value]
    return all(MAPPING.accepts(each) and all(map(_is_variable, each.values())) for each in options)


SCENARIO = Rule(
    "a mapping like {level: 3, mass: {between: [1, 2]}, floor: {one_of: [ice, sand]}}", _is_scenario
)
_ENDING = one_of("reported", "terminated", "truncated")

RULES: dict[str, Rule] = {
    "env.scenario": SCENARIO,
    "env.curriculum.lessons": list_of(SCENARIO),
    "env.curriculum.success": _ENDING._replace(
        expected=f"{_ENDING.expected}, or the return to reach",
        accepts=lambda v: _ENDING.accepts(v) or NUMBER.accepts(v),
    ),
    "env.curriculum.threshold": SHARE,
    "env.curriculum.episodes": count(1),
}

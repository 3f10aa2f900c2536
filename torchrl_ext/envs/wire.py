"""Spaces and arrays as the JSON of docs/serving.md, for both the server and the client."""

from __future__ import annotations

import base64
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from torchrl_ext.envs.dialects import DIALECTS
from torchrl_ext.envs.episodes import ACTIVE, AGENT_DONE, AGENT_TERMINATED, TERMINATED, TRUNCATED
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.simulator import Dialect
from torchrl_ext.envs.spaces import Arrays, Key, Leaf, array_dtype, choice_sizes, choices, shape_of

PORT_VARIABLE = "TORCHRL_EXT_PORT"
MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
"""What reading raises when the other side has sent something else than the protocol says."""


class Field(NamedTuple):
    """One array, without its dimension of copies."""

    shape: tuple[int, ...]
    dtype: Any
    sizes: Any = None
    """For choices, the number of values of each."""


Fields = dict[Key, Field]


def _field(leaf: Leaf, batch: tuple[int, ...]) -> Field:
    return Field((*batch, *shape_of(leaf)), array_dtype(leaf), choice_sizes(leaf))


def action_fields(groups: Sequence[Group]) -> Fields:
    return {g.key(*key): _field(leaf, g.shape) for g in groups for key, leaf in g.actions.items()}


def observation_fields(groups: Sequence[Group]) -> Fields:
    fields = {}
    for group in groups:
        for key, leaf in group.observations.items():
            fields[group.key(*key)] = _field(leaf, group.shape)
        for key, leaf in group.states.items():
            fields[group.state_key(*key)] = _field(leaf, group.shape if group.takes_turns else ())
        if group.masked:
            size = sum(choices(group.action_space))
            fields[group.key("action_mask")] = Field((*group.shape, size), bool)
        if group.may_be_inactive:
            fields[group.key(ACTIVE)] = Field((*group.shape, 1), bool)
    return fields


def outcome_fields(groups: Sequence[Group]) -> Fields:
    """What a step gives besides observations."""
    fields: Fields = dict.fromkeys((TERMINATED, TRUNCATED), Field((1,), bool))
    for group in groups:
        fields[group.key("reward")] = Field((*group.shape, 1), np.float32)
        for name in (AGENT_DONE, AGENT_TERMINATED) if group.may_be_inactive else ():
            fields[group.key(name)] = Field((*group.shape, 1), bool)
    return fields


def packed(array: NDArray[Any]) -> str:
    little = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return base64.b64encode(little.tobytes()).decode()


def read_arrays(given: Mapping[str, Any], fields: Fields, rows: int) -> Arrays:
    arrays = {}
    for key, field in fields.items():
        if (name := "/".join(key)) not in given:
            raise ValueError(f"it lacks {name}")
        try:
            arrays[key] = read_array(given[name], field, rows)
        except MALFORMED as error:
            raise ValueError(f"its {name} {error}") from None
    return arrays


def read_array(value: Any, field: Field, rows: int) -> NDArray[Any]:
    """From lists of numbers, or from the base64 of its bytes."""
    dtype, shape = np.dtype(field.dtype), (rows, *field.shape)
    if isinstance(value, str):
        stored = np.dtype(np.uint8) if dtype.kind == "b" else dtype.newbyteorder("<")
        given = np.frombuffer(base64.b64decode(value), stored)
    else:
        given = np.array(value)
    if given.dtype.kind not in "biuf":
        raise ValueError("holds something other than numbers")
    if given.size != math.prod(shape):
        raise ValueError(f"has {given.size} numbers, and needs the shape {shape}")
    array = given.astype(dtype)
    if dtype.kind != "f" and given.dtype != dtype and (array != given).any():
        raise ValueError(f"holds {given[array != given][0]}, which is no {dtype}")
    array = array.reshape(shape)
    if field.sizes is not None and ((array < 0) | (array >= field.sizes)).any():
        raise ValueError(f"needs indices from 0 to below {field.sizes}")
    return array


def write_space(space: spaces.Space[Any]) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[name, write_space(s)] for name, s in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": list(map(write_space, space))}
    if isinstance(space, spaces.Box):
        bounds = {"low": _write_bound(space.low), "high": _write_bound(space.high)}
        return {"type": "Box", "shape": space.shape, "dtype": space.dtype.name, **bounds}
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        sizes = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", "dtype": space.dtype.name, **sizes}
    assert isinstance(space, spaces.MultiBinary)
    return {"type": "MultiBinary", "n": space.n}


def _write_bound(bound: NDArray[Any]) -> Any:
    values: Any = np.where(np.isinf(bound), None, bound.astype(object))  # type: ignore[call-overload]
    return values.flat[0] if (bound == bound.flat[0]).all() else values.tolist()


def read_space(given: Mapping[str, Any]) -> spaces.Space[Any]:
    match given["type"]:
        case "Dict":
            return spaces.Dict([(name, read_space(part)) for name, part in given["parts"]])
        case "Tuple":
            return spaces.Tuple(list(map(read_space, given["parts"])))
        case "Box":
            shape, dtype = tuple(given["shape"]), np.dtype(given.get("dtype", "float32"))
            low, high = (
                np.broadcast_to(np.array(_or(given.get(side), absent), dtype), shape).copy()
                for side, absent in (("low", -np.inf), ("high", np.inf))
            )
            return spaces.Box(low, high, shape, dtype.type)
        case "Discrete":
            return spaces.Discrete(given["n"], start=given.get("start", 0))
        case "MultiDiscrete":
            dtype = given.get("dtype", "int64")
            return spaces.MultiDiscrete(given["nvec"], dtype, start=given.get("start"))
        case "MultiBinary":
            return spaces.MultiBinary(given["n"])
    raise ValueError(f"it has a space of the unknown type {given['type']!r}")


def _or(bound: Any, absent: float) -> Any:
    if isinstance(bound, list):
        return [_or(part, absent) for part in bound]
    return absent if bound is None else bound


def write_dialect(dialect: Dialect) -> dict[str, Any]:
    groups = [
        group.describe()
        | {name: write_space(space) for name, space in vars(group).items() if _is_space(space)}
        for group in dialect.groups
    ]
    return {
        "groups": groups,
        "dialect": {"name": dialect.name, "options": _tagged(dialect.options)},
    }


def _is_space(value: Any) -> bool:
    return isinstance(value, spaces.Space)


def read_dialect(given: Mapping[str, Any]) -> Dialect:
    groups = list(map(_read_group, given["groups"]))
    agents = [agent for group in groups for agent in group.agents]
    if len(groups) != 1 and not (groups and all(group.agents for group in groups)):
        raise ValueError("it needs one group, or several that each list their agents")
    if named := given.get("dialect"):
        return DIALECTS[named["name"]](groups, **_untagged(named["options"]))
    return DIALECTS["pettingzoo"](groups, agents, []) if agents else DIALECTS["gym"](groups)


def _read_group(given: Mapping[str, Any]) -> Group:
    if given.get("acts", "always") not in ("always", "while_present", "in_turns"):
        raise ValueError("a group's acts must be always, while_present or in_turns")
    return Group(
        read_space(given["observation_space"]),
        read_space(given["action_space"]),
        str(given.get("name", "agent")),
        tuple(map(str, given.get("agents", ()))),
        bool(given.get("masked")),
        acts=given.get("acts", "always"),
        state_space=read_space(given["state_space"]) if given.get("state_space") else None,
    )


def _tagged(value: Any) -> Any:
    """JSON has no tuples, and only text as keys."""
    if isinstance(value, Mapping):
        return {"items": [[_tagged(key), _tagged(part)] for key, part in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": list(map(_tagged, value))}
    return list(map(_tagged, value)) if isinstance(value, list) else value


def _untagged(value: Any) -> Any:
    match value:
        case {"items": items}:
            return {_untagged(key): _untagged(part) for key, part in items}
        case {"tuple": parts}:
            return tuple(map(_untagged, parts))
    return list(map(_untagged, value)) if isinstance(value, list) else value

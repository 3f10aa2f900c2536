"""Each suite's dialect as plain data, and back."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torchrl_ext.envs.features import TableDialect
from torchrl_ext.envs.groups import Group
from torchrl_ext.envs.gym import GymDialect
from torchrl_ext.envs.rlgym import RLGymDialect
from torchrl_ext.envs.roster import PettingZooDialect
from torchrl_ext.envs.simulator import Dialect
from torchrl_ext.envs.teams import VmasDialect
from torchrl_ext.envs.torchrl import TorchRLDialect

DIALECTS: dict[str, Any] = {
    kind.name: kind
    for kind in (
        GymDialect,
        VmasDialect,
        TorchRLDialect,
        PettingZooDialect,
        RLGymDialect,
        TableDialect,
    )
}


def describe_dialect(dialect: Dialect) -> dict[str, Any]:
    groups = [group.describe() for group in dialect.groups]
    return {"name": dialect.name, "groups": groups, "options": dialect.options}


def rebuild_dialect(description: Mapping[str, Any]) -> Dialect:
    groups = [Group.rebuild(group) for group in description["groups"]]
    return DIALECTS[description["name"]](groups, **description["options"])

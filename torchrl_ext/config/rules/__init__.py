"""What each area of the config allows.

An area's `RULES` are the values that its keys can take. It may also list the keys that are
`CHANGEABLE` in a resumed run, and by script, the shared keys that stay `UNREAD`.
"""

from __future__ import annotations

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.rules import (
    bandit,
    common,
    distributed,
    llm,
    model_based,
    offline,
    online,
    skills,
)
from torchrl_ext.config.rules.kinds import SHARE
from torchrl_ext.config.rules.offline import left_open
from torchrl_ext.errors import UsageError, unknown

__all__ = ["CHANGEABLE", "RULES", "UNREAD", "check_values", "left_open"]

_AREAS = (common, online, distributed, offline, model_based, bandit, skills, llm)
RULES = {key: rule for area in _AREAS for key, rule in area.RULES.items()}
CHANGEABLE = [key for area in _AREAS for key in getattr(area, "CHANGEABLE", ())]
UNREAD = {name: keys for area in _AREAS for name, keys in getattr(area, "UNREAD", {}).items()}


def check_values(cfg: DictConfig, keys: set[str]) -> None:
    """Refuse an impossible value of any of `keys`, and make counts like `1e5` integers."""
    absent = object()
    for key, rule in RULES.items():
        value = OmegaConf.select(cfg, key, default=absent)
        if key not in keys or value is absent:
            continue
        value = OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
        if not rule.accepts(value):
            if rule.names and isinstance(value, str):
                raise unknown(key, value, rule.names)
            raise UsageError(f"{key} must be {rule.expected}, not {value!r}.")
        if rule.is_count and isinstance(value, float):
            OmegaConf.update(cfg, key, int(value))
    if "tau" in keys and cfg.tau is None and "target_every" not in keys:
        raise UsageError(f"tau must be {SHARE.expected} in a recipe that has no target_every.")

"""Each group's own settings, under `groups.NAME`."""

from __future__ import annotations

import copy

from omegaconf import DictConfig, OmegaConf

from torchrl_ext.config.keys import is_schedule, is_within, settings
from torchrl_ext.errors import UsageError

PLAYER_KEYS = ("player", "frozen")

# All groups share one env, one stream of minibatches and one run.
_SHARED = (
    *("script", "seed", "frames", "gamma", "device", "compile", "threads", "imports", "out"),
    *("resume", "start_from", "progress", "log_every", "env", "groups", "self_play", "collector"),
    *("logger", "eval", "checkpoint", "buffer", "rollout_steps", "batch_size", "epochs"),
    *("rollouts_kept", "target_kl", "warmup_frames", "updates_per_frame", "model.sequence_length"),
    *("normalize.observations", "normalize.advantages", "dataset", "online", "ray"),
)


def for_group(cfg: DictConfig, name: str) -> DictConfig:
    """`cfg` with the group's own settings in place of the common ones."""
    own = settings(cfg.groups.get(name) or {})
    if not own:
        return cfg
    if given := [key for key in PLAYER_KEYS if own.get(key) is not None]:
        allowed = {"frozen", "frozen_as"} if given[0] == "frozen" else {"player"}
        if own.keys() - allowed or not all(isinstance(value, str) for value in own.values()):
            raise UsageError(f"{given[0]} takes text, and no other setting beside it.")
        return cfg
    result = copy.deepcopy(cfg)
    for key, value in own.items():
        if any(is_within(key, shared) for shared in _SHARED):
            raise UsageError(f"All groups share {key}, so set it outside `groups`.")
        if key not in PLAYER_KEYS:
            OmegaConf.update(result, key, value, merge=not is_schedule(value), force_add=True)
    if result.model.id != cfg.model.id:
        result.model.kwargs = own.get("model.kwargs", {})
    return result

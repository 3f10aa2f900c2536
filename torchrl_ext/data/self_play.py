"""The earlier selves that a policy plays against."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch

from torchrl_ext.data.ring import Ring
from torchrl_ext.models import Policy
from torchrl_ext.models.rivalry import Rivalry


class SelfPlay:
    """Keeps the last `pool` snapshots, and makes a uniform draw from them the rival in all copies.

    `config` is the `self_play` config. By default the snapshots span the whole run.
    """

    def __init__(self, policy: Policy, config: Mapping[str, Any], total_frames: int) -> None:
        self._policy, self.pool = policy, Ring(config["pool"])
        self._rival = policy.rebuilt().requires_grad_(False)
        self.rivalry = Rivalry(policy, self._rival, config["latest_share"])
        every = config["snapshot_every"]
        self._snapshot_every = (
            math.ceil(total_frames / config["pool"]) if every == "auto" else every
        )
        self._swap_every, self._last_frames = config["swap_every"], -1

    def before_round(self, frames: int) -> None:
        def crossed(interval: int) -> bool:
            return frames // interval > self._last_frames // interval

        if crossed(self._snapshot_every):
            weights = self._policy.state_dict().items()
            self.pool.append({(name,): value.cpu().unsqueeze(0) for name, value in weights})
        if crossed(self._swap_every):
            slot = int(torch.randint(len(self.pool), ()))
            weights = self.pool.columns.items()
            self._rival.load_state_dict({name: column[slot] for (name,), column in weights})
        self._last_frames = frames

    def state_dict(self) -> dict[str, Any]:
        return {"rival": self._rival.state_dict(), "last_frames": self._last_frames}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._rival.load_state_dict(state["rival"])
        self._last_frames = state["last_frames"]

"""Which rows of a round hold a transition that an agent learns from."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tensordict import TensorDictBase

from torchrl_ext.envs import Group
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.episodes import ACTIVE, AGENT_DONE, AGENT_TERMINATED
from torchrl_ext.envs.groups import MASK
from torchrl_ext.envs.spaces import Arrays, Key

_REWARD = ("next", "reward")


class Attendance:
    """Gives the view of a group that `may_be_inactive` each agent's own endings, and a mask.

    Where agents take turns, a transition lies in the row that ends it. It has the observation
    and action of the agent's last move, and all rewards since. A move that the time limit leaves
    unanswered has no outcome, so it is dropped.
    """

    def __init__(
        self, group: Group, rollout: TensorDictBase, view: TensorDictBase, pending: Arrays
    ) -> None:
        """`pending` holds the unanswered moves from round to round, and is changed in place."""
        self._own = to_arrays(rollout[group.name])
        self._after = to_arrays(rollout["next", group.name])
        self._given, self._pending = to_arrays(view), pending
        self._held: list[Key] = []
        derived: list[Key] = [("next", name) for name in (ACTIVE, "done", "terminated")]
        if group.takes_turns:
            skipped = ("next", "is_init", ACTIVE)
            self._held = [key for key in self._given if key[0] not in skipped]
            view["moved"] = view[ACTIVE]
            derived += [*self._held, _REWARD, (ACTIVE,), ("moved",)]
        for key in derived:
            view[key] = view[key].clone(memory_format=torch.contiguous_format)
        view[MASK] = view[ACTIVE].squeeze(-1).clone()
        self._out = to_arrays(view)

    def refresh(self) -> None:
        """Derive the view's entries from the round that has just been collected."""
        out, done, terminated = self._out, self._after[AGENT_DONE,], self._after[AGENT_TERMINATED,]
        # A truncated agent is gone, but its last observation is there to bootstrap from.
        out["next", ACTIVE][:] = self._after[ACTIVE,] | (done & ~terminated)
        out["next", "done"][:] = done | self._given["next", "done"]
        out["next", "terminated"][:] = terminated
        if self._held:
            for step in range(done.shape[1]):
                self._hold(step)
        out[MASK][:] = (out[ACTIVE,] & out.get(("learns",), True))[..., 0]

    def _hold(self, step: int) -> None:
        def now(array: NDArray[Any]) -> NDArray[Any]:
            return array[:, step]

        given, out, pending = self._given, self._out, self._pending
        moves = now(self._own[ACTIVE,])
        if not pending:
            pending.update({key: now(given[key]).copy() for key in (*self._held, _REWARD)})
            pending["moved",] = np.zeros_like(moves)
        waits = pending["moved",] & ~now(given["is_init",]) & ~moves
        for key in self._held:
            pending[key][~waits[..., 0]] = now(given[key])[~waits[..., 0]]
            now(out[key])[:] = pending[key]
        now(out[_REWARD])[:] = pending[_REWARD] = waits * pending[_REWARD] + now(given[_REWARD])
        moved = now(out["moved",])[:] = waits | moves
        answered = now(self._after[ACTIVE,]) | now(self._after[AGENT_DONE,])
        now(out[ACTIVE,])[:] = moved & answered
        pending["moved",] = moved & ~answered

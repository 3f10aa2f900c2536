"""One server's part of a remote env, and what becomes of it when that server restarts."""

from __future__ import annotations

from typing import Any

import numpy as np

from torchrl_ext.envs import wire
from torchrl_ext.envs.episodes import TERMINATED, TRUNCATED
from torchrl_ext.envs.link import Link, LinkLostError
from torchrl_ext.envs.simulator import Indices
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.seeding import derive_seed

_MOST_LOSSES_IN_A_ROW = 10


class Share:
    """The copies that one server holds."""

    def __init__(self, link: Link, options: dict[str, Any], first: int) -> None:
        self.link, self.options = link, options
        self.description = link.open(options)
        with link.reading():
            self.copies = int(self.description.pop("copies", options["copies"]))
        self.rows = slice(first, first + self.copies)
        self.seed: int | None = None
        self.root_seed = self.losses = self.losses_in_a_row = 0
        self.trains = False
        self.is_fresh = True
        """Its session has had no reset yet."""
        self.stale = np.ones(self.copies, bool)
        """The copies whose episodes are not the ones that the caller has seen."""
        self.reply: Arrays | None = None
        """A step that it has taken while another server failed to."""
        self._ahead: tuple[Indices, Arrays] | None = None
        """The copies that the server reset along with the last step, and what they show."""
        # A trainer's own limit may end other copies too, which must be reset in the same call.
        self._resets_ahead = not (options["render"] or options["max_steps"])

    def reopen(self, options: dict[str, Any]) -> None:
        description = self.link.open(options)
        if description.pop("copies", options["copies"]) != self.copies or any(
            description.get(name) != self.description.get(name) for name in ("groups", "time_limit")
        ):
            raise UsageError(f"{self.link.server} came back with another env.")
        self.options, self.is_fresh, self.stale[:] = options, True, True
        self.reply = self._ahead = None

    def recover(self, cause: LinkLostError) -> None:
        self.losses, self.losses_in_a_row = self.losses + 1, self.losses_in_a_row + 1
        if self.losses_in_a_row > _MOST_LOSSES_IN_A_ROW:
            raise UsageError(
                f"{self.link.server} failed {self.losses_in_a_row} times without finishing an "
                f"episode ({cause}). If it is only slow, raise env.kwargs.timeout."
            )
        notify(f"Lost the episodes at {self.link.server} ({cause}). Waiting for it to answer.")
        self.reopen(self.options)
        if self.seed is None:  # The first seed again would repeat the first episodes.
            self.seed = derive_seed(self.root_seed, "restart", self.losses)

    def begin_step(self, actions: dict[str, Any]) -> None:
        self.link.send("step", actions | {"then_reset": self._resets_ahead})

    def end_step(self, stepped: wire.Fields, observed: wire.Fields) -> None:
        reply = self.link.receive()
        with self.link.reading():
            after = self.reply = wire.read_arrays(reply, stepped, self.copies)
            self._ahead = None
            if self._resets_ahead and reply.get("then_reset"):
                ended = np.flatnonzero(after[TERMINATED] | after[TRUNCATED])
                self._ahead = ended, wire.read_arrays(reply["then_reset"], observed, len(ended))

    def reset(self, own: Indices, scenarios: list[Any], fields: wire.Fields) -> Arrays:
        """A new session's first reset is of all its copies, and the others stay stale."""
        if not self.stale[own].all():
            self.losses_in_a_row = 0
        self._resets_ahead &= not any(scenarios)  # The next scenario is drawn only after a step.
        ahead, self._ahead = self._ahead, None
        if ahead and self._resets_ahead and self.seed is None and np.array_equal(ahead[0], own):
            return ahead[1]
        while True:
            asked = np.arange(self.copies) if self.is_fresh else own
            body = {"copies": asked.tolist(), "seed": self.seed, "trains": self.trains}
            if any(scenarios):
                body["scenarios"] = [scenarios[copy] or {} for copy in asked]
            try:
                self.link.send("reset", body)
                reply = self.link.receive()
            except LinkLostError as cause:
                self.recover(cause)
                continue
            with self.link.reading():
                arrays = wire.read_arrays(reply, fields, len(asked))
            self.seed, self.is_fresh, self.stale[own], self.reply = None, False, False, None
            return arrays if asked is own else {key: rows[own] for key, rows in arrays.items()}

"""What a simulator raises when it has lost episodes, as a restarted server does."""

from __future__ import annotations

from torchrl_ext.envs.simulator import Indices
from torchrl_ext.errors import UsageError


class LostEpisodesError(UsageError):
    """The step did not happen. Reset `copies`, and step again with the same actions for the rest.

    It is an error, and not a step with a flag, so that no caller can store an invented outcome.
    """

    def __init__(self, copies: Indices) -> None:
        super().__init__(copies)
        self.copies = copies

    def __str__(self) -> str:
        return "The env's server restarted in the middle of an episode. Run the command again."

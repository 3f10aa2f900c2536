"""What the hub and its clients say to each other, apart from groups.

Fields with a docstring are additions to Atropos's API, which its clients need not know.
"""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta, Struct

from torchrl_ext.llm.groups import Count

LARGEST_BATCH = 1 << 16
LARGEST_NOTE = 1 << 20

_Size = Annotated[int, Meta(ge=1, le=LARGEST_BATCH)]
_Integer = Annotated[int, Meta(ge=-(2**62), le=2**62)]
_Name = Annotated[str, Meta(max_length=200)]
_Text = Annotated[str, Meta(max_length=4096)]


class RefusedError(Exception):
    """A request that the hub answers with this status and reason."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Trainer(Struct, kw_only=True):
    wandb_group: _Text = ""
    wandb_project: _Text = ""
    batch_size: _Size
    max_token_len: _Integer
    checkpoint_dir: _Text = ""
    save_checkpoint_interval: _Integer = -1
    starting_step: Count = 0
    num_steps: _Integer = -1
    run_id: _Text = ""
    """The same when a run resumes, and different for any other run."""
    shared: dict[str, Any] = {}
    """Whatever workers should know of the run, such as its model."""


class Env(Struct, kw_only=True):
    desired_name: _Name | None = None
    group_size: _Size
    max_token_length: _Integer
    weight: Annotated[float, Meta(ge=-1e12, le=1e12)] = 1.0
    min_batch_allocation: Annotated[float, Meta(ge=0, le=1)] | None = None


class EnvId(Struct):
    env_id: Count


class Admission(Struct, kw_only=True):
    status: str = "success"
    env_id: int
    wandb_name: str
    checkpoint_dir: str
    starting_step: int
    checkpoint_interval: int
    num_steps: int
    trainer: Trainer
    """As it registered."""
    run_key: str
    """The hub's own name for the run, under which its metrics are gathered."""
    metrics_port: int
    """Of the ZeroMQ socket."""


class EnvStatus(Struct, kw_only=True):
    current_step: int
    queue_size: int
    self_queue_size: int
    max_group_size: int
    unallocated_fraction: float
    env_weight: float
    batches_ahead: float
    """How many batches are queued before a group that this env sends now."""
    pause: bool
    """The queue is filling, so start no more rollouts."""
    finished: bool
    """The trainer has said that its run is over."""


class Report(Struct):
    step: Count
    values: Annotated[dict[_Name, float], Meta(max_length=1000)]


class Note(Struct, kw_only=True):
    """From a worker over ZeroMQ. Each says all that matters, so that any may be lost."""

    token: str = ""
    run_key: _Name
    env_type: _Name
    instance: _Name
    reports: list[Report] = []
    logged: _Integer | None = None
    """While it has the log open, the last step in it."""
    can_log: bool = True
    is_leaving: bool = False


class Answer(Struct, kw_only=True):
    """The hub's to a note."""

    reported: int
    """The last step that the hub has from this instance."""
    logged: int
    """The last step known to be in the log."""
    logs: bool
    """Whether this is the logging instance."""
    rows: list[tuple[int, dict[str, float]]]
    may_leave: bool

"""Batched inference, and actors in other processes or on Ray. Importing this needs no Ray."""

from torchrl_ext.distributed.batches import Reply
from torchrl_ext.distributed.context import Context
from torchrl_ext.distributed.inference import BatchRunner, RunnerClosedError

__all__ = ["BatchRunner", "Context", "Reply", "RunnerClosedError"]

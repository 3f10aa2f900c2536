"""A `Step` as an ONNX model, whose inputs and outputs hold the env's own values."""

from __future__ import annotations

import contextlib
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import onnx
import torch
from gymnasium.spaces import Box, MultiBinary
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_ext.deploy.step import Step, Tensors
from torchrl_ext.envs import Group
from torchrl_ext.envs.episodes import IS_INIT
from torchrl_ext.envs.spaces import Key, Leaf, array_dtype, choices, shape_of
from torchrl_ext.errors import UsageError
from torchrl_ext.graph.tracing import UntraceableError, trace

MEMORY, NEXT_MEMORY = "memory", "next_memory"


class Port(NamedTuple):
    """One input or output, without its batch dimension."""

    key: Key
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    space: Leaf

    @property
    def name(self) -> str:
        return ".".join(self.key)

    @property
    def start(self) -> Any:
        """What the env adds to an index."""
        return np.asarray(getattr(self.space, "start", 0), self.dtype)


class Interface(nn.Module):
    """All of the step's memory is one vector. Its first entry is 1 once the episode has begun."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self.step = step
        self.inputs = [port for group in step.groups for port in inputs_of(group)]
        for group in step.groups:
            if (key := group.key("episode_return")) in step.reads:
                number = Box(-np.inf, np.inf, (1,))
                self.inputs.append(Port(key, (*group.shape, 1), np.dtype("float32"), number))
        self.outputs = [port for group in step.groups for port in _outputs_of(group)]
        remembers = bool(step.memory) or IS_INIT in step.reads
        self._sizes = [1, *map(math.prod, step.memory.values())] if remembers else []
        self.memory_size = sum(self._sizes)
        self.input_names = [port.name for port in self.inputs] + [MEMORY] * remembers
        self.output_names = [port.name for port in self.outputs] + [NEXT_MEMORY] * remembers

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        given: Tensors = {}
        for port, value in zip(self.inputs, values, strict=False):
            given[port.key] = value - torch.tensor(port.start) if port.start.any() else value
        if self.memory_size:
            begun, *parts = values[-1].split(self._sizes, 1)
            given[IS_INIT] = begun == 0
            for (key, shape), part in zip(self.step.memory.items(), parts, strict=True):
                given[key] = part.reshape(-1, *shape)
        with patch("builtins.len", _symbolic_len):
            decided = self.step(given)
        results = [_in_space(decided[port.key], port) for port in self.outputs]
        if self.memory_size:
            kept = (decided["next", *key].float() for key in self.step.memory)
            flat = [v.reshape(-1, size) for v, size in zip(kept, self._sizes[1:], strict=True)]
            results.append(torch.cat([torch.ones_like(begun), *flat], 1))
        return tuple(results)

    def examples(self, batch: int) -> tuple[Tensor, ...]:
        arrays = [
            np.full((batch, *port.shape), port.dtype == bool or port.start, port.dtype)
            for port in self.inputs
        ]
        memory = [torch.zeros(batch, self.memory_size)] if self.memory_size else []
        return (*map(torch.from_numpy, arrays), *memory)


def _symbolic_len(value: Any, plain: Callable[[Any], int] = len) -> int:
    """Python's `len` must return an int, which would fix the batch size in the file."""
    is_batch = isinstance(value, Tensor | TensorDictBase) and value.ndim
    return value.shape[0] if is_batch else plain(value)


def to_onnx(interface: Interface) -> onnx.ModelProto:
    """With any batch size, or with a batch of one if the agent's code fixes the size."""
    with torch.no_grad(), _quiet():
        try:
            trace(lambda *values: dict(enumerate(interface(*values))), interface.examples(2))
        except UntraceableError as reason:
            raise UsageError(f"This agent cannot be one ONNX file, because {reason}.") from None
        try:
            try:
                return _converted(interface, is_dynamic=True)
            except Exception:
                return _converted(interface, is_dynamic=False)
        except Exception as error:
            cause = error
            while cause.__cause__ is not None:
                cause = cause.__cause__  # type: ignore[assignment]
            summary = str(cause).strip().partition("\n")[0]
            raise UsageError(f"ONNX cannot express this agent: {summary:.300}") from error


def _converted(interface: Interface, is_dynamic: bool) -> onnx.ModelProto:
    # A size that few other dimensions have, so that the tracer takes none for the batch.
    examples, batch = interface.examples(13 if is_dynamic else 1), torch.export.Dim.DYNAMIC
    shapes = (tuple({0: batch} for _ in examples),) if is_dynamic else None
    program = torch.export.export(interface.eval(), examples, dynamic_shapes=shapes, strict=False)
    converted = torch.onnx.export(
        program,
        input_names=interface.input_names,
        output_names=interface.output_names,
        verbose=False,
    )
    assert converted is not None
    model = converted.model_proto
    for value in (*model.graph.input, *model.graph.output) if is_dynamic else ():
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    parts: list[Any] = [model.graph, *model.graph.node, *model.graph.input, *model.graph.output]
    for part in parts:
        del part.metadata_props[:]  # They hold stack traces, with this machine's paths.
    del model.graph.value_info[:]
    return model


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports at length on operators that no agent uses."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def inputs_of(group: Group) -> Iterator[Port]:
    for key, leaf in group.observations.items():
        yield Port(group.key(*key), (*group.shape, *shape_of(leaf)), array_dtype(leaf), leaf)
    sizes: dict[Key, int] = {("action_mask",): sum(choices(group.action_space)), ("active",): 1}
    for key in group.observed_keys:
        if size := sizes.get(key):
            yield Port(group.key(*key), (*group.shape, size), np.dtype(bool), MultiBinary(size))


def _outputs_of(group: Group) -> Iterator[Port]:
    for key, leaf in group.actions.items():
        dtype = np.dtype("float32" if np.issubdtype(leaf.dtype, np.floating) else "int64")
        yield Port(group.key(*key), (*group.shape, *shape_of(leaf)), dtype, leaf)


def _in_space(value: Tensor, port: Port) -> Tensor:
    if isinstance(port.space, Box):
        low, high = (torch.tensor(side) for side in _inner_bounds(port.space))
        value = value.float().maximum(low).minimum(high)
        value = value if port.dtype.kind == "f" else value.round()
    value = value.to(getattr(torch, port.dtype.name))
    return value + torch.tensor(port.start) if port.start.any() else value


def _inner_bounds(box: Box) -> Iterator[Any]:
    """In float32, and rounded inwards, so that the env's space contains them."""
    for side, inwards in ((box.low, 1), (box.high, -1)):
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = side.astype(np.float32)
            is_outside = (rounded.astype(float) - side) * inwards < 0
        yield np.where(is_outside, np.nextafter(rounded, np.float32(inwards * np.inf)), rounded)

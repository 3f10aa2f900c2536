"""Replay a graph's kernels with one launch."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchrl_ext.seeding import random_state, set_random_state

Flat = Callable[..., Sequence[Tensor]]


def capture(function: Flat, examples: Sequence[Tensor], written: Sequence[Tensor]) -> Flat:
    """Capture `function` as a CUDA graph. Each call overwrites the outputs of the one before."""
    inputs = [example.clone() for example in examples]
    state, before = random_state(), [tensor.clone() for tensor in written]

    # Libraries load and tune their kernels on the first call, which a capture does not allow.
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        function(*inputs)
    torch.cuda.current_stream().wait_stream(side_stream)
    for tensor, value in zip(written, before, strict=True):
        tensor.copy_(value)

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = function(*inputs)
    set_random_state(state)

    def replay(*arguments: Tensor) -> Sequence[Tensor]:
        for slot, argument in zip(inputs, arguments, strict=True):
            slot.copy_(argument)
        graph.replay()
        return outputs

    # The graph holds addresses only, so whatever `function` owns must outlive it.
    replay.source = function  # type: ignore[attr-defined]
    return replay

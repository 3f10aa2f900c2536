"""The TorchRL side of sensors and teachers."""

from __future__ import annotations

import torch
from tensordict import TensorDictBase
from torchrl.data import Binary, Composite, Unbounded
from torchrl.envs import Transform

from torchrl_ext.skills.memory import Memory
from torchrl_ext.skills.parts import Part


class Stage(Part, Transform):
    """A transform whose logic is all in `forward`, which training runs as part of one graph.

    In a `TransformedEnv` its memory travels in the TensorDict, under `memory_key`.
    """

    memory_key: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]

    def __init__(self) -> None:
        super().__init__()

    def _reset(
        self, tensordict: TensorDictBase, tensordict_reset: TensorDictBase
    ) -> TensorDictBase:
        self._advance(tensordict_reset)
        return tensordict_reset

    def _step(self, tensordict: TensorDictBase, next_tensordict: TensorDictBase) -> TensorDictBase:
        self._advance(next_tensordict, tensordict)
        return next_tensordict

    def _advance(
        self, now: TensorDictBase, before: TensorDictBase | None = None, **inputs: torch.Tensor
    ) -> TensorDictBase:
        stored = {} if before is None else dict(before.get(self.memory_key, {}).items())
        memory = Memory(torch.full(now.batch_size, before is None), stored)
        step = memory.consult(self, **now.select(*self.reads, strict=False), **inputs)
        for key in self.writes:
            if key in step:
                now.set(key, step[key])
        if memory.kept:
            now.set(self.memory_key, step["next", "memory"])
        return step

    def transform_observation_spec(self, observation_spec: Composite) -> Composite:
        example = observation_spec.zero()
        self._advance(example)
        written = example.select(*self.writes, self.memory_key, strict=False)
        for key in observation_spec.keys() & written.keys():
            del observation_spec[key]
        for key, value in written.items(True, True):
            kind = Binary if value.dtype == torch.bool else Unbounded
            observation_spec[key] = kind(shape=value.shape, dtype=value.dtype)
        return observation_spec

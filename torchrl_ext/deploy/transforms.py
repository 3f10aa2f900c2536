"""The env's transforms inside an exported step: frame stacking, and any that keep no state."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from torch.nn.parameter import is_lazy
from torchrl.envs import CatFrames, Compose, ExcludeTransform, Transform

from torchrl_ext.envs import Group
from torchrl_ext.envs.episodes import IS_INIT
from torchrl_ext.envs.spaces import Key, as_key, to_spec
from torchrl_ext.errors import UsageError
from torchrl_ext.graph.tracing import UntraceableError, trace

Stage = Callable[[TensorDictBase], TensorDictBase]


class CarriedTransforms:
    """Leaves out the transforms that reach neither observations nor actions, such as a reward's."""

    def __init__(
        self, transforms: Iterable[Transform], raw: Sequence[Group], transformed: Sequence[Group]
    ) -> None:
        self.memory: dict[Key, tuple[int, ...]] = {}
        self._forward: list[Stage] = []
        self._inverse: list[Stage] = []
        self._seen = [group.key(name) for group in raw for name in ("observation", "action_mask")]
        example = TensorDict({IS_INIT: torch.ones(2, 1, dtype=torch.bool)}, 2)
        for group in raw:
            for key, leaf in group.observations.items():
                example[group.key(*key)] = to_spec(leaf, (2, *group.shape)).zero()
        chain = list(_flattened(transforms))
        for transform in chain:
            if self._affects_observations(transform, example):
                example = self._add(transform, example)
        for group in transformed:
            for key, leaf in group.actions.items():
                example[group.key(*key)] = to_spec(leaf, (2, *group.shape)).zero()
        for transform in reversed(chain):
            is_own = not _is_stock(transform) and _overrides(transform, "_inv_call")
            if transform.in_keys_inv or is_own:
                _refuse_impure(transform, transform._inv_call, example)
                self._inverse.append(transform._inv_call)
                example = transform._inv_call(example)

    def observe(self, step: TensorDictBase) -> TensorDictBase:
        for stage in self._forward:
            step = stage(step)
        return step

    def act(self, step: TensorDictBase) -> TensorDictBase:
        for stage in self._inverse:
            step = stage(step)
        return step

    def _affects_observations(self, transform: Transform, example: TensorDictBase) -> bool:
        reads, writes = ([*map(as_key, k or ())] for k in (transform.in_keys, transform.out_keys))
        known = {as_key(key) for key in example.keys(True)} - {IS_INIT}
        if not (reads or writes):
            if _is_stock(transform):
                return isinstance(transform, ExcludeTransform)
            return _overrides(transform, "_call") or _overrides(transform, "_step")
        if any(key[: len(seen)] == seen for key in writes for seen in self._seen):
            if absent := [key for key in reads if key not in known]:
                raise _refusal(transform, f"it reads {'.'.join(absent[0])}, which is no input")
            return True
        return bool(reads) and known.issuperset(reads)

    def _add(self, transform: Transform, example: TensorDictBase) -> TensorDictBase:
        stage: Stage
        if type(transform) is CatFrames:
            stage = stack = _FrameStack(transform, len(self._forward))
            for key, shape in stack.memory_for(example).items():
                self.memory[key], example[key] = shape, torch.zeros(2, *shape)
        elif _overrides(transform, "_step") or any(map(is_lazy, transform.buffers())):
            raise _refusal(transform, "it depends on earlier steps")
        else:
            stage = transform._call
            _refuse_impure(transform, stage, example)
        self._forward.append(stage)
        return stage(example)


class _FrameStack:
    """`CatFrames`, with its buffers as memory."""

    def __init__(self, transform: CatFrames, position: int) -> None:
        self._transform = transform
        pairs = enumerate(zip(transform.in_keys, transform.out_keys, strict=True))
        self._keys = {(f"frames_{position}_{index}",): pair for index, pair in pairs}

    def memory_for(self, example: TensorDictBase) -> dict[Key, tuple[int, ...]]:
        return {key: self._blank(example[read]).shape[1:] for key, (read, _) in self._keys.items()}

    def __call__(self, step: TensorDictBase) -> TensorDictBase:
        dim = self._transform.dim
        for key, (read, written) in self._keys.items():
            frame = step.get(read)
            is_init = step.get(IS_INIT).reshape(-1, *[1] * (frame.ndim - 1))
            before = torch.where(is_init, self._blank(frame), step.get(key))
            kept = before.narrow(dim, frame.shape[dim], before.shape[dim] - frame.shape[dim])
            stacked = torch.cat([kept, frame.float()], dim)
            step.set(("next", *key), stacked).set(written, stacked.to(frame.dtype))
        return step

    def _blank(self, frame: torch.Tensor) -> torch.Tensor:
        stack, frame = self._transform, frame.float()
        padding = frame if stack.padding == "same" else torch.full_like(frame, stack.padding_value)
        return torch.cat([padding] * stack.N, stack.dim)


def _flattened(transforms: Iterable[Transform]) -> Iterator[Transform]:
    for transform in transforms:
        yield from _flattened(transform) if isinstance(transform, Compose) else [transform]


def _overrides(transform: Transform, method: str) -> bool:
    return getattr(type(transform), method) is not getattr(Transform, method)


def _is_stock(transform: Transform) -> bool:
    return type(transform).__module__.startswith("torchrl.")


def _refuse_impure(transform: Transform, stage: Stage, example: TensorDictBase) -> None:
    keys = list(example.keys(True, True))

    def call(*values: torch.Tensor) -> dict[Any, torch.Tensor]:
        step = TensorDict(dict(zip(keys, values, strict=True)), 2)
        return dict(stage(step).items(True, True))

    call(*(example[key].clone() for key in keys))  # Some find their keys at the first call.
    before = _fingerprint(transform)
    try:
        recording = trace(call, [example[key] for key in keys])
    except UntraceableError as reason:
        raise _refusal(transform, str(reason)) from None
    tags = {
        tag for node in recording.module.graph.nodes for tag in getattr(node.target, "tags", ())
    }
    if torch.Tag.nondeterministic_seeded in tags:
        raise _refusal(transform, "it draws random numbers")
    captured = {tensor.data_ptr() for tensor in recording.captured}
    writes = any(tensor.data_ptr() in captured for tensor in recording.written)
    if writes or before != _fingerprint(transform):
        raise _refusal(transform, "it keeps state")


def _fingerprint(transform: Transform) -> dict[str, Any]:
    def mark(value: Any) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            return id(value), repr(value)
        return repr(value) if isinstance(value, int | float | list | dict) else id(value)

    own = {name: value for name, value in vars(transform).items() if name != "_modules"}
    return {name: mark(value) for name, value in (own | transform._buffers).items()}


def _refusal(transform: Transform, reason: str) -> UsageError:
    return UsageError(
        f"ONNX cannot carry {type(transform).__name__} of env.transforms, because {reason}. "
        "Move it into the env, as a wrapper in your factory, or use tx.load."
    )

"""The values that an object holds, however deep, by the paths that lead to them."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

Path = tuple[str | int, ...]
_VALUES = (torch.Tensor, np.ndarray, np.number, bool, int, float, str, type(None))


class ObjectState:
    """Reads and writes all that `roots` hold. A reference to a root is a value too: `(index,)`.

    A string in a path is an attribute. A number is a position in a list or a dict.
    """

    def __init__(self, roots: Sequence[object]) -> None:
        self._roots = list(roots)
        self._references = {id(root): (index,) for index, root in enumerate(roots)}

    def read(self) -> dict[Path, Any]:
        found: dict[Path, Any] = {}
        visited = set()
        pending: list[tuple[Path, Any]] = [((i,), root) for i, root in enumerate(self._roots)]
        for path, holder in pending:
            if id(holder) in visited:
                continue
            visited.add(id(holder))
            children: Any
            if isinstance(holder, list | tuple | dict):
                children = enumerate(holder.values() if isinstance(holder, dict) else holder)
            else:
                children = vars(holder).items()
            for name, child in children:
                if isinstance(child, _VALUES) or id(child) in self._references:
                    if not isinstance(holder, tuple):
                        found[*path, name] = self._references.get(id(child), child)
                elif isinstance(child, list | tuple | dict) or _is_instance(child):
                    pending.append(((*path, name), child))
        return found

    def snapshot(self) -> dict[Path, Any]:
        return {path: _copied(value) for path, value in self.read().items()}

    def write(self, values: dict[Path, Any]) -> None:
        for path, value in values.items():
            holder: Any = self._roots
            for name in path[:-1]:
                container, key = _slot(holder, name)
                holder = container[key]
            container, key = _slot(holder, path[-1])
            container[key] = self._roots[value[0]] if type(value) is tuple else value


def is_same(first: Any, second: Any) -> bool:
    if type(first) is not type(second):
        return False
    if isinstance(first, torch.Tensor):
        return torch.equal(first, second)
    return np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second


def _copied(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def _slot(holder: Any, name: str | int) -> tuple[Any, Any]:
    if isinstance(name, str):
        return vars(holder), name
    return holder, list(holder)[name] if isinstance(holder, dict) else name


def _is_instance(value: Any) -> bool:
    return hasattr(value, "__dict__") and not (
        isinstance(value, type | enum.Enum) or inspect.ismodule(value) or inspect.isroutine(value)
    )

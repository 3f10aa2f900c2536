"""The tensors and numbers that an object holds, however deep, by the paths that lead to them."""

from __future__ import annotations

import enum
import inspect
from typing import Any

import torch

Path = tuple[str | int, ...]
_VALUES = (torch.Tensor, bool, int, float)


def values_in(root: object) -> dict[Path, Any]:
    """A string in a path is an attribute. A number is a position in a list or a dict."""
    found: dict[Path, Any] = {}
    visited = set()
    pending: list[tuple[Path, Any]] = [((), root)]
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
            if isinstance(child, _VALUES):
                if not isinstance(holder, tuple):
                    found[*path, name] = child
            elif isinstance(child, list | tuple | dict) or _is_instance(child):
                pending.append(((*path, name), child))
    return found


def assign(root: object, path: Path, value: Any) -> None:
    holder: Any = root
    for name in path[:-1]:
        container, key = _slot(holder, name)
        holder = container[key]
    container, key = _slot(holder, path[-1])
    container[key] = value


def _slot(holder: Any, name: str | int) -> tuple[Any, Any]:
    if isinstance(name, str):
        return vars(holder), name
    return holder, list(holder)[name] if isinstance(holder, dict) else name


def _is_instance(value: Any) -> bool:
    return hasattr(value, "__dict__") and not (
        isinstance(value, type | enum.Enum) or inspect.ismodule(value) or inspect.isroutine(value)
    )

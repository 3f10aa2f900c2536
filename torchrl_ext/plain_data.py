"""NumPy values in files that `torch.load(weights_only=True)` opens, so that no code runs."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from omegaconf import OmegaConf

_TAG = "__plain__"
_SIMPLE = (type(None), bool, int, float, str)
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
}


def pack(value: Any) -> Any:
    """`value` in built-in containers and tensors alone."""
    if type(value) in _SIMPLE or isinstance(value, torch.Tensor | torch.Size):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        kind = "array" if isinstance(value, np.ndarray) else "scalar"
        return {_TAG: kind, "value": torch.from_numpy(np.array(value, order="C"))}
    if type(value) is bytes:  # Torch's safe loader refuses empty ones.
        return {_TAG: "bytes", "value": value.hex()}
    if isinstance(value, np.random.Generator):
        return {_TAG: "generator", "value": pack(value.bit_generator.state)}
    if type(value) is random.Random:
        return {_TAG: "random", "value": value.getstate()}
    if type(value) is deque:
        return {_TAG: "deque", "value": pack(list(value)), "maxlen": value.maxlen}
    if type(value) in (list, tuple):
        return type(value)(map(pack, value))
    if isinstance(value, Mapping):
        return {_pack_key(key): pack(item) for key, item in value.items()}
    raise TypeError(f"A checkpoint holds only plain data, not a {type(value).__name__}.")


def _pack_key(key: Any) -> Any:
    if type(key) is tuple:
        return tuple(map(_pack_key, key))
    if type(key) not in _SIMPLE:
        raise TypeError(f"A checkpoint cannot hold a {type(key).__name__} as a key.")
    return key


def unpack(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(unpack, value))
    if not isinstance(value, dict):
        return value
    match value.get(_TAG):
        case "array":
            return value["value"].numpy()
        case "scalar":
            return value["value"].numpy()[()]
        case "bytes":
            return bytes.fromhex(value["value"])
        case "generator":
            state = unpack(value["value"])
            bits = _BIT_GENERATORS[state["bit_generator"]]()
            bits.state = state
            return np.random.Generator(bits)
        case "random":
            generator = random.Random()
            generator.setstate(value["value"])
            return generator
        case "deque":
            return deque(unpack(value["value"]), value["maxlen"])
    return {key: unpack(item) for key, item in value.items()}


def size_if_plain(value: Any) -> int | None:
    """Roughly the bytes in `value`, or None if it would not come back from a file as it is."""
    if isinstance(value, np.ndarray | np.generic):
        return value.nbytes if value.dtype.kind in "biuf" else None
    if isinstance(value, torch.Tensor):
        return value.nbytes
    if type(value) in (*_SIMPLE, bytes, np.random.Generator, random.Random):
        return 8
    if type(value) not in (list, tuple, deque, dict):
        return None
    if isinstance(value, dict):
        try:
            _pack_key(tuple(value))
        except TypeError:
            return None
        value = value.values()
    total = 0
    for item in value:
        if (size := size_if_plain(item)) is None:
            return None
        total += size
    return total


def from_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """A config, or a dict that holds some, as built-in containers with no interpolation left."""
    return {
        key: OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        for key, value in config.items()
    }

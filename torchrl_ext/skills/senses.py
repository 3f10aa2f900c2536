"""Sensors, which name parts of the observation, and perceptors, which derive more of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_ext import registry
from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, Leaf, as_key, choice_sizes, is_image
from torchrl_ext.errors import UsageError, unknown
from torchrl_ext.skills.memory import Memory, Sensors, Value
from torchrl_ext.skills.parts import Part, blaming, function_at, require
from torchrl_ext.skills.stage import Stage

GIVEN = ("action_mask", "active")
"""Sensors that the env provides by itself, if it has them."""


class Perceptor(Part, nn.Module):
    def __init__(self) -> None:
        super().__init__()

    def forward(self, sensors: Sensors, memory: Memory) -> Tensor:
        raise NotImplementedError


class Difference(Perceptor):
    def __init__(self, sensor: str, minus: Value) -> None:
        super().__init__()
        self.sensor, self.minus = sensor, minus

    def forward(self, sensors: Sensors, memory: Memory) -> Tensor:
        return sensors[self.sensor] - sensors.value(self.minus, sensors[self.sensor])


class Change(Perceptor):
    """Since the step before, and zero at the first."""

    def __init__(self, sensor: str) -> None:
        super().__init__()
        self.sensor = sensor

    def forward(self, sensors: Sensors, memory: Memory) -> Tensor:
        now = memory.set("last", sensors[self.sensor].float())
        return now - memory.get("last", now)


class Average(Perceptor):
    """Starts at the first reading, and moves by `rate` of the way to each new one."""

    def __init__(self, sensor: str, rate: float = 0.1) -> None:
        super().__init__()
        require(rate, int | float, "rate", "a number")
        self.sensor, self.rate = sensor, rate

    def forward(self, sensors: Sensors, memory: Memory) -> Tensor:
        now = sensors[self.sensor].float()
        return memory.set("mean", memory.get("mean", now).lerp(now, self.rate))


def with_memory(function: Callable[..., Any]) -> Callable[[Sensors, Memory], Any]:
    """A user's function of the sensors, which gets the memory only if it names it."""
    if "memory" in registry.parameters_of(function):
        return lambda sensors, memory: function(sensors, memory=memory)
    return lambda sensors, _: function(sensors)


class Senses(Stage):
    """Writes `sensors`: first the views of the observation, then each perceptor in order.

    A view is an index, a list of them, a key of a Dict observation, `{key: ..., index: ...}` or
    a function of the observation. Without any, each array of the observation is a sensor.
    """

    memory_key, reads, writes = "senses_memory", ("observation", *GIVEN), ("sensors",)

    def __init__(
        self, sensors: Mapping[str, Any] | None = None, perceptors: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.views = dict(sensors or {})
        self.perceptors: dict[str, Callable[[Sensors, Memory], Any]] = {}
        for name, given in (perceptors or {}).items():
            with blaming(f"perceptor '{name}'"):
                is_part = isinstance(given, Perceptor)
                self.perceptors[name] = given if is_part else with_memory(function_at(given))

    def _views(self, keys: Iterable[Key]) -> Mapping[str, Any]:
        return self.views or {"_".join(key[1:] or key): ".".join(key[1:]) for key in keys}

    def special_spaces(self, group: Group) -> dict[str, Leaf]:
        """The sensors that are whole images or choices, which a network must not flatten."""
        by_path = {".".join(key[1:]): leaf for key, leaf in group.observations.items()}
        views = self._views(group.observations).items()
        whole = {name: by_path[v] for name, v in views if isinstance(v, str) and v in by_path}
        return {n: s for n, s in whole.items() if is_image(s) or choice_sizes(s) is not None}

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        memory, sensors = Memory.within(step), Sensors()
        keys = [key for key in map(as_key, step.keys(True, True)) if key[0] == "observation"]
        for name, view in self._views(keys).items():
            with blaming(f"sensor '{name}'"):
                sensors[name] = _as_sensor(_read(view, step, keys), memory)
        sensors |= {name: step[name] for name in GIVEN if name in step}
        for name, perceptor in self.perceptors.items():
            with blaming(f"perceptor '{name}'"):
                if name in sensors:
                    raise UsageError("A sensor already has this name.")
                sensors[name] = _as_sensor(perceptor(sensors, memory.of(name)), memory)
        return memory.leave_in(step.set("sensors", dict(sensors)))


def _as_sensor(value: Any, memory: Memory) -> Tensor:
    tensor = memory.rows(value, "The value")
    tensor = tensor.float() if tensor.is_floating_point() else tensor
    return tensor.squeeze(-1) if tensor.shape[memory.fresh.ndim :] == (1,) else tensor


def _read(view: Any, step: TensorDictBase, keys: list[Key]) -> Any:
    if callable(view) or (isinstance(view, str) and ":" in view):
        return function_at(view, "observation")(step["observation"])
    if not isinstance(view, Mapping):
        view = {"key" if isinstance(view, str) else "index": view}
    for name in view.keys() - {"key", "index"}:
        raise unknown("setting", name, ("key", "index"))
    paths, path = {".".join(key[1:]): key for key in keys}, str(view.get("key", ""))
    if path not in paths:
        if "" in paths:
            raise UsageError(f"The observation is one array. Give an index in place of '{path}'.")
        raise unknown("key of the observation:", path, paths)
    array = step[paths[path]]
    if "index" not in view:
        return array
    array, index = array.reshape(*step.batch_size, -1), view["index"]
    size = array.shape[-1]
    for each in index if isinstance(index, list | tuple) and index else [index]:
        if type(each) is not int or not -size <= each < size:
            raise UsageError(f"{each!r} is not an index into an observation of {size} values.")
    if isinstance(index, int):
        return array[..., index]
    return array.index_select(-1, torch.tensor([each % size for each in index]))

"""Skills, and the programmed ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box
from numpy.typing import NDArray
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_ext import registry
from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Leaf, choice_sizes, shape_of
from torchrl_ext.errors import UsageError
from torchrl_ext.skills.memory import Memory, Sensors, Value
from torchrl_ext.skills.parts import Part, blaming, function_at, require
from torchrl_ext.skills.senses import with_memory


@dataclass(frozen=True)
class Place:
    """Where a skill stands in an agent."""

    group: Group
    space: Leaf | None
    """What its output must fit. A set-point can be anything."""
    set_points: tuple[str, ...] = ()
    special_spaces: Mapping[str, Leaf] = field(default_factory=dict)
    trained: Mapping[str, Any] = field(default_factory=dict)

    @property
    def drives_env(self) -> bool:
        return self.space is self.group.action_space


class Context(NamedTuple):
    """Who gives a child its set-points, and who `carry` its output towards the env."""

    leaders: Sequence[Skill] = ()
    followers: Sequence[Skill] = ()
    carry: Callable[[Tensor, Sensors, Memory], Tensor] | None = None


class Skill(Part, TensorDictModuleBase):
    """Reads `sensors`, and writes `action`. Subclass it and write `act` for your own controller."""

    name = "skill"
    uses: Sequence[str] = ()
    place: Place | None = None

    def __init__(self) -> None:
        super().__init__()
        self.in_keys = ["sensors", "memory", "is_init"]
        self.out_keys = ["action", ("next", "memory")]
        self.parts: Any = nn.ModuleList()
        self.sensors_read: set[str] = set()

    @property
    def space(self) -> Leaf | None:
        return self.place.space if self.place else None

    def act(self, sensors: Sensors, memory: Memory) -> Any:
        raise NotImplementedError

    def forward(self, step: TensorDictBase) -> TensorDictBase:
        memory = Memory.within(step)
        output = self.act(Sensors(step["sensors"].items(), self.sensors_read), memory)
        return memory.leave_in(step.set("action", self.fitted(output, memory)))

    def answer(self, sensors: Sensors, memory: Memory, restart: Tensor | None = None) -> Tensor:
        """Its output, for the part that owns `memory`."""
        with blaming(f"skill '{self.name}'"):
            return memory.of(self.name, restart).consult(self, sensors=dict(sensors))["action"]

    def fitted(self, output: Any, memory: Memory) -> Tensor:
        """`output` in the shape, type and bounds that its place needs."""
        tensor, batch = memory.rows(output, "The output"), memory.fresh.shape
        space, own = self.space, tensor.shape[len(batch) :]
        if space is None:
            return (tensor.squeeze(-1) if own == (1,) else tensor).float()
        sizes = choice_sizes(space)
        if own.numel() != np.prod(shape_of(space)) or (
            sizes is not None and tensor.is_floating_point()
        ):
            kind = "real" if tensor.is_floating_point() else "whole"
            raise UsageError(f"Its output is {own.numel()} {kind} numbers, and must fit {space}.")
        tensor = tensor.reshape((*batch, *shape_of(space)))
        if sizes is None:
            return tensor.float().clamp(*self.bounds())
        if not torch.compiler.is_compiling():  # A graph cannot branch on values.
            outside = tensor[(tensor < 0) | (tensor >= torch.tensor(sizes))]
            if len(outside):
                raise UsageError(f"It chose {int(outside[0])}, which is not an index into {space}.")
        return tensor.long()

    def bounds(self) -> tuple[Tensor, Tensor]:
        space = self.space
        low, high = (space.low, space.high) if isinstance(space, Box) else (-math.inf, math.inf)
        return torch.tensor(low).float(), torch.tensor(high).float()

    def bind(self, place: Place, wire: Callable[[str, Place], Skill]) -> None:
        """Take `place`, and `wire` each skill that it `uses` into `parts`."""
        self.place = place

    def context_of(self, index: int) -> Context:
        return Context()

    def walk(self) -> Iterator[Skill]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def acting(self, kept: Mapping[str, NDArray[Any]], prefix: str = "") -> Any:
        """Who acted in each row, from the memory that the step left."""
        return np.array(self.name)


class Programmed(Skill):
    """`function(sensors)`, or `function(sensors, memory)`.

    Unless `batched`, it is called for each copy with Python numbers and lists.
    """

    def __init__(self, function: str | Callable[..., Any], batched: bool = True) -> None:
        super().__init__()
        self.function, self.batched = function_at(function), batched
        self._call = with_memory(self.function)
        if not batched and "memory" in registry.parameters_of(self.function):
            raise UsageError("With batched=False there is no memory. Keep state in a perceptor.")

    def act(self, sensors: Sensors, memory: Memory) -> Any:
        if self.batched:
            return self._call(sensors, memory)
        batch = memory.fresh.shape
        columns = [value.flatten(0, len(batch) - 1).tolist() for value in sensors.values()]
        rows = (zip(sensors, row, strict=True) for row in zip(*columns, strict=True))
        outputs = [self.function(Sensors(row, sensors.read)) for row in rows]
        return torch.tensor(np.array(outputs)).unflatten(0, batch)


class PID(Skill):
    """`bias + kp * error + ki * sum of errors + kd * change of error`, with time in steps.

    The error is `target - sensor`. Where the action is a change in some actuator, `relative_to`
    names that actuator's sensor, which is then subtracted. The sum stands still while it would
    push the output further past `limits`, which are by default those of the action.
    """

    def __init__(
        self,
        sensor: str,
        target: Value,
        kp: float,
        ki: float = 0.0,
        kd: float = 0.0,
        bias: Value = 0.0,
        relative_to: str | None = None,
        limits: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        for name, gain in {"kp": kp, "ki": ki, "kd": kd}.items():
            require(gain, int | float, name, "a number")
        if limits is not None and (np.shape(limits) != (2,) or limits[0] >= limits[1]):
            raise UsageError(f"limits must be [low, high], not {limits!r}.")
        self.sensor, self.target, self.bias, self.limits = sensor, target, bias, limits
        self.kp, self.ki, self.kd, self.relative_to = kp, ki, kd, relative_to

    def act(self, sensors: Sensors, memory: Memory) -> Tensor:
        value = sensors[self.sensor]
        error = memory.set("error", sensors.value(self.target, value) - value)
        total = memory.get("total", torch.zeros_like(error))
        wanted = self.kp * error + self.ki * (total + error) + sensors.value(self.bias, value)
        wanted = wanted + self.kd * (error - memory.get("error", error))
        if self.relative_to:
            wanted = wanted - sensors.value(self.relative_to, value)
        if self.limits:
            output = wanted.clamp(*self.limits)
        elif isinstance(self.space, Box):
            output = self.fitted(wanted, memory).reshape(wanted.shape)
        else:
            output = wanted
        winds_up = (wanted - output) * error * self.ki > 0
        memory.set("total", torch.where(winds_up, total, total + error))
        return output

"""What a part is given at each step: the sensors, and a memory that resets with the episode."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.utils import expand_as_right
from torch import Tensor

from torchrl_ext.errors import UsageError, unknown

Value = float | str | list[float]
"""A constant, or the name of a sensor."""


class Sensors(dict[str, Tensor]):
    """Tensors with one row for each copy (and agent). A single number has no last dimension."""

    def __init__(self, values: Any = (), read: set[str] | None = None) -> None:
        super().__init__(values)
        self.read = set() if read is None else read

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        return super().__getitem__(name)

    def get(self, name: str, default: Any = None) -> Any:
        self.read.add(name)
        return super().get(name, default)

    def __missing__(self, name: str) -> NoReturn:
        raise unknown("sensor", name, self)

    def value(self, value: Value, like: Tensor) -> Tensor | float:
        """A sensor or a constant, to be combined with `like`."""
        if isinstance(value, int | float):
            return float(value)
        found = self[value].float() if isinstance(value, str) else torch.tensor(value).float()
        if found.ndim and found.shape != (
            like.shape if isinstance(value, str) else like.shape[-1:]
        ):
            raise UsageError(
                f"{value} does not have the size of the sensor that it is set against."
            )
        return found


class Memory:
    """`get` what was `set` at the step before. Where `fresh`, there was no such step."""

    def __init__(
        self,
        fresh: Tensor,
        stored: Mapping[str, Tensor] | None = None,
        kept: dict[str, Tensor] | None = None,
        prefix: str = "",
    ) -> None:
        self.fresh, self._stored, self._prefix = fresh, stored or {}, prefix
        self.kept = {} if kept is None else kept

    def get(self, name: str, initial: Tensor | float = 0.0) -> Tensor:
        """`initial` is the value at the start. A number stands for one in each row."""
        if not isinstance(initial, Tensor):  # A sum that starts at 0 must keep its fractions.
            initial = torch.full(
                self.fresh.shape, initial if type(initial) is bool else 1.0 * initial
            )
        stored = self._stored.get(self._prefix + name)
        if stored is None:
            return initial
        return torch.where(expand_as_right(self.fresh, stored), initial, stored.to(initial.dtype))

    def set(self, name: str, value: Tensor) -> Tensor:
        self.kept[self._prefix + name] = self.rows(value, f"The memory '{name}'").float()
        return value

    def of(self, name: str, restart: Tensor | None = None) -> Memory:
        """The memory of an inner part, which also starts afresh where `restart` is set."""
        fresh = self.fresh if restart is None else self.fresh | restart
        return Memory(fresh, self._stored, self.kept, f"{self._prefix}{name}/")

    def rows(self, value: Any, what: str, single: bool = False) -> Tensor:
        """`value` as a tensor that is known to have this batch's rows, each `single` or not."""
        if value is None:
            raise UsageError(f"{what} is None.")
        tensor, batch = torch.as_tensor(value), self.fresh.shape
        if tensor.ndim == 0 or (single and tensor.shape == (*batch, 1)):
            return tensor.squeeze(-1).expand(batch)
        if tensor.shape[: None if single else len(batch)] != batch:
            raise UsageError(
                f"{what} needs {'one value' if single else 'a row'} for each of a batch of "
                f"{list(batch)}, but has the shape {list(tensor.shape)}."
            )
        return tensor

    @classmethod
    def within(cls, step: TensorDictBase) -> Memory:
        return cls(step["is_init"].squeeze(-1), dict(step.get("memory", {}).items()))

    def leave_in(self, step: TensorDictBase) -> TensorDictBase:
        return step.set(("next", "memory"), TensorDict(self.kept, step.batch_size))

    def consult(self, module: Callable[..., TensorDictBase], **inputs: Any) -> TensorDictBase:
        """Call a TensorDict module that reads `memory` and `is_init`, and writes the next."""
        prefix = self._prefix
        own = {k.removeprefix(prefix): v for k, v in self._stored.items() if k.startswith(prefix)}
        given = {**inputs, "memory": own, "is_init": self.fresh.unsqueeze(-1)}
        step = module(TensorDict(given, self.fresh.shape))
        self.kept |= {prefix + name: value for name, value in step["next", "memory"].items()}
        return step

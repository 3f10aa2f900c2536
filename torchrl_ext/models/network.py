"""The network inside every actor and critic: encoder, body, optional memory, linear head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import recurrent_mode

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, shape_of
from torchrl_ext.models.encoders import ObservationEncoder, build_body, build_model
from torchrl_ext.models.layers import Streams, linear, module_list
from torchrl_ext.models.memory import Memory

_STREAM_WIDTH = 64


class _Inputs(NamedTuple):
    """Each of shape `[rows, steps, agents, ...]`."""

    arrays: list[Tensor]
    extra: Tensor | None
    state: Tensor | None
    is_init: Tensor | None

    def of_agent(self, agent: int, sees_all: bool) -> _Inputs:
        def own(tensor: Tensor | None) -> Any:
            return None if tensor is None else tensor[:, :, agent : agent + 1]

        mine = self._replace(state=own(self.state), is_init=own(self.is_init))
        if sees_all:
            return mine
        return mine._replace(arrays=list(map(own, self.arrays)), extra=own(self.extra))


class Network(nn.Module):
    """Maps a group's view, and `extra` features such as an action, to `outputs` per agent.

    Several `outputs` come from separate streams, side by side. A centralised network sees
    all of the group's agents at once.

    With `model.memory` it starts from the state under `memory_key`, or else from zeros, and
    writes the new one under `next`. In TorchRL's recurrent mode the view's last batch dimension
    is time, and if the view has a `previous` one, memory first runs over that one's first step.
    """

    def __init__(
        self,
        group: Group,
        config: Mapping[str, Any],
        outputs: int | Sequence[int],
        *,
        extra: int = 0,
        centralized: bool = False,
        head_gain: float = 1.0,
        memory_key: str = "memory",
    ) -> None:
        super().__init__()
        self.memory_key = memory_key
        self.ranks = {key: len(shape_of(leaf)) for key, leaf in group.observations.items()}
        self.agents, self.centralized = len(group.agents) or 1, centralized
        seen = self.agents if centralized else 1
        trunks = 1 if config["share_params"] else self.agents
        # One pass of a shared centralised trunk gives every agent its own outputs.
        heads = seen if trunks == 1 else 1
        self.trunks = module_list(
            _Trunk(group, config, seen, extra, outputs, heads, head_gain) for _ in range(trunks)
        )
        memory = self.trunks[0].memory
        self.memory_shape = (*group.shape, memory.state_size) if memory else None
        self.in_keys: list[Key] = list(self.ranks)
        if memory:
            self.in_keys += [(memory_key,), ("is_init",), ("previous",)]

    def forward(self, view: TensorDictBase, extra: Tensor | None = None) -> Tensor:
        (first_key, first_rank), *_ = self.ranks.items()
        first = view.get(first_key)
        leading = first.shape[: first.ndim - first_rank]
        steps = view.batch_size[-1] if self.memory_shape and recurrent_mode() else 1

        def shaped(tensor: Tensor | None) -> Any:
            if tensor is None:
                return None
            return tensor.reshape(-1, steps, self.agents, *tensor.shape[len(leading) :])

        arrays, state, is_init = [shaped(view.get(key)) for key in self.ranks], None, None
        if self.memory_shape:
            previous = view.get("previous", None)
            state = shaped((view if previous is None else previous).get(self.memory_key, None))
            if previous is None:
                is_init = shaped(view.get("is_init", None))
            else:
                before = (shaped(previous.get(key))[:, :1] for key in self.ranks)
                arrays = [torch.cat(pair, 1) for pair in zip(before, arrays, strict=True)]
        inputs = _Inputs(arrays, shaped(extra), state, is_init)

        if len(self.trunks) == 1 and not self.centralized:
            output, state = self.trunks[0](inputs, steps)
        else:
            parts = [
                t(inputs.of_agent(i, self.centralized), steps) for i, t in enumerate(self.trunks)
            ]
            output, state = (torch.cat(each, 2) for each in zip(*parts, strict=True))
        if self.memory_shape:
            state = state.expand(-1, -1, self.agents, -1).reshape(*leading, -1)
            view.set(("next", self.memory_key), state)
        return output.reshape(*leading, -1)


class _Trunk(nn.Module):
    """One set of weights, which takes `seen` agents side by side."""

    def __init__(
        self,
        group: Group,
        config: Mapping[str, Any],
        seen: int,
        extra: int,
        outputs: int | Sequence[int],
        heads: int,
        head_gain: float,
    ) -> None:
        super().__init__()
        self.seen, width = seen, (config["hidden"] or [_STREAM_WIDTH])[-1]
        if not isinstance(outputs, int):  # The streams take the place of the last hidden layer.
            config = {**config, "hidden": list(config["hidden"])[:-1]}
        self.encoder = ObservationEncoder(group.observations, config)
        # Memory holds only what was observed, since a critic is asked about actions never taken.
        self.joins_late = bool(extra and config["memory"])
        size = seen * (self.encoder.size + (0 if self.joins_late else extra))
        self.body: nn.Module = nn.Identity()
        if not self.encoder.includes_body:
            self.body, size = build_body(size, config)
        elif size > self.encoder.size:
            self.body, size = build_model("mlp", (size,), config)
        self.memory = None
        if config["memory"]:
            self.memory = Memory(config["memory"], size, config["memory_size"])
            size = self.memory.size
        if self.joins_late:
            self.joined, size = build_model("mlp", (size + seen * extra,), config)
        style = (config["init"], config["noisy"])
        self.head: Any
        if isinstance(outputs, int):
            self.head = linear(size, outputs * heads, *style, head_gain)
        else:
            self.head = Streams(size, width, outputs, *style)

    def forward(self, inputs: _Inputs, steps: int) -> tuple[Tensor, Tensor]:
        """Outputs and states, for the last `steps` steps."""
        rows, length, agents = inputs.arrays[0].shape[:3]
        passes = agents // self.seen
        features = self.encoder([array.flatten(0, 2) for array in inputs.arrays])
        if inputs.extra is not None and not self.joins_late:
            features = self._join(features, inputs.extra)
        state = features = self.body(features.reshape(rows * length * passes, -1))
        if self.memory is not None:

            def by_time(tensor: Tensor) -> Tensor:
                return tensor.transpose(0, 1).flatten(1, 2)

            if inputs.state is None:
                state = features.new_zeros(rows * passes, self.memory.state_size)
            else:
                state = inputs.state[:, 0].flatten(0, 1)
            is_init = None if inputs.is_init is None else by_time(inputs.is_init)
            state = self.memory(by_time(features.reshape(rows, length, passes, -1)), state, is_init)
            state = state[-steps:].unflatten(1, (rows, passes)).transpose(0, 1).flatten(0, 2)
            features = state[:, : self.memory.size]
        if inputs.extra is not None and self.joins_late:
            features = self.joined(self._join(features, inputs.extra))
        shape = (rows, steps, passes, -1)
        return self.head(features).reshape(shape), state.reshape(shape)

    def _join(self, features: Tensor, extra: Tensor) -> Tensor:
        # In an ensemble, these zeros give each member its own input. Otherwise torch folds the
        # members' first layers into one product, and transposes all that follows.
        own = torch.zeros_like(self.head.bias[:1])
        return torch.cat([features, extra.reshape(len(features), -1)], -1) + own

"""The network inside every actor and critic: encoder, body, optional memory, linear head."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import recurrent_mode

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, shape_of
from torchrl_ext.models.bodies import initialized
from torchrl_ext.models.encoders import ObservationEncoder, build_model
from torchrl_ext.models.memory import Memory


class Network(nn.Module):
    """Maps a group's view, and `extra` features such as an action, to `outputs` per agent.

    A centralised network sees all of the group's agents at once. With `model.memory` it reads
    its state from `memory_key` and writes the new one under `next`. In TorchRL's recurrent mode,
    the view's last batch dimension is time.
    """

    def __init__(
        self,
        group: Group,
        config: Mapping[str, Any],
        outputs: int,
        *,
        extra: int = 0,
        centralized: bool = False,
        head_gain: float = 1.0,
        memory_key: str = "memory",
    ) -> None:
        super().__init__()
        self.agents, self.memory_key = group.shape, memory_key
        self.ranks = {key: len(shape_of(leaf)) for key, leaf in group.observations.items()}
        count = len(group.agents) or 1
        seen = count if centralized else 1
        trunks = 1 if config["share_params"] else count
        # One pass of a shared centralised trunk gives every agent its own outputs.
        self.heads = seen if trunks == 1 else 1
        self.seen, self.outputs = seen, outputs
        self.trunks = nn.ModuleList(
            _Trunk(group, config, seen, extra, outputs * self.heads, head_gain)
            for _ in range(trunks)
        )
        state_size = self.trunks[0].state_size
        self.memory_shape = (*self.agents, state_size) if state_size else None
        self.in_keys: list[Key] = list(self.ranks)
        if self.memory_shape:
            self.in_keys += [(memory_key,), ("is_init",)]

    def forward(self, view: TensorDictBase, extra: Tensor | None = None) -> Tensor:
        arrays = [view.get(key) for key in self.ranks]
        first_rank = next(iter(self.ranks.values()))
        leading = arrays[0].shape[: arrays[0].ndim - first_rank]
        count = self.agents[0] if self.agents else 1

        def rows(tensor: Tensor) -> Tensor:
            return tensor.reshape(-1, count, *tensor.shape[len(leading) :])

        inputs = [rows(tensor) for tensor in (*arrays, *([] if extra is None else [extra]))]
        recall: list[Tensor] = []
        steps = view.batch_size[-1] if self.memory_shape and recurrent_mode() else 1
        if self.memory_shape:
            recall = [rows(view.get(key)) for key in (self.memory_key, "is_init")]

        if len(self.trunks) > 1:
            results = [
                trunk(
                    inputs if self.seen > 1 else [x[:, agent : agent + 1] for x in inputs],
                    [x[:, agent : agent + 1] for x in recall],
                    steps,
                )
                for agent, trunk in enumerate(self.trunks)
            ]
            output, state = (torch.cat(parts, 1) for parts in zip(*results, strict=True))
        else:
            output, state = self.trunks[0](
                inputs, [x[:, : count // self.seen] for x in recall], steps
            )
        if self.memory_shape:
            view.set(("next", self.memory_key), state.expand(-1, count, -1).reshape(*leading, -1))
        return output.reshape(*leading, self.outputs)


class _Trunk(nn.Module):
    """Works on `[rows, agents, ...]`, with `seen` agents side by side in each input."""

    def __init__(
        self,
        group: Group,
        config: Mapping[str, Any],
        seen: int,
        extra: int,
        outputs: int,
        head_gain: float,
    ) -> None:
        super().__init__()
        self.seen = seen
        self.encoder = ObservationEncoder(list(group.observations.values()), config)
        size = seen * (self.encoder.size + extra)
        self.body: nn.Module = nn.Identity()
        if not self.encoder.includes_body:
            self.body, size = build_model(config["id"], (size,), config)
        elif size > self.encoder.size:
            self.body, size = build_model("mlp", (size,), config)
        self.memory, self.state_size = None, 0
        if config["memory"]:
            self.memory = Memory(config["memory"], size, config["memory_size"])
            size, self.state_size = self.memory.size, self.memory.state_size
        self.head = initialized(nn.Linear(size, outputs), config["init"], head_gain)

    def forward(
        self, inputs: Sequence[Tensor], recall: Sequence[Tensor], steps: int
    ) -> tuple[Tensor, Tensor]:
        rows, passes = len(inputs[0]), inputs[0].shape[1] // self.seen
        flat = [tensor.flatten(0, 1) for tensor in inputs]
        observed = len(self.encoder.parts)
        features = self.encoder(flat[:observed])
        if flat[observed:]:
            features = torch.cat([features, *flat[observed:]], -1)
        features = self.body(features.reshape(rows * passes, -1))
        state = features
        if self.memory is not None:

            def by_time(tensor: Tensor) -> Tensor:
                return (
                    tensor.reshape(rows // steps, steps, passes, -1).transpose(0, 1).flatten(1, 2)
                )

            stored, is_init = recall
            state = self.memory(by_time(features), by_time(stored)[0], by_time(is_init))
            state = state.unflatten(1, (-1, passes)).transpose(0, 1).flatten(0, 2)
            features = state[:, : self.memory.size]
        return self.head(features).reshape(rows, passes, -1), state.reshape(rows, passes, -1)

"""The whole way from an env's observations to its actions, for all groups."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch import Tensor, nn

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, as_key
from torchrl_ext.errors import UsageError
from torchrl_ext.models.actors import Actor
from torchrl_ext.models.layers import module_list
from torchrl_ext.models.normalizer import ObservationNormalizer
from torchrl_ext.models.positions import find_position


class Controller(TensorDictModuleBase):
    """What a collector runs. It carries the keys of `memory_shapes` from each step to the next."""

    groups: list[Group]
    memory_shapes: dict[Key, tuple[int, ...]]

    @property
    def device(self) -> torch.device:
        return self.groups[0].device

    def ask_for(self, target_return: float) -> None:
        """Set the return that its actors aim at."""
        targets = [b for name, b in self.named_buffers() if name.endswith(".target_return")]
        if not targets:
            raise UsageError("Only a Decision Transformer can be asked for a return.")
        if not math.isfinite(target_return):
            raise UsageError(f"target_return must be a number, not {target_return}.")
        for target in targets:
            target.fill_(target_return)


class Policy(Controller):
    """Normalises, asks each group's actor, and converts its answer to the env's action.

    What the actor itself wrote stays under the group's `policy` key, for the loss.
    """

    warming_up: Tensor | None

    def __init__(self, actors: Iterable[Actor], normalize: bool = False) -> None:
        super().__init__()
        self.actors = module_list(actors)
        self.normalize = normalize
        self.groups = [actor.group for actor in self.actors]
        self.normalizers: Any = nn.ModuleDict()
        for group, actor in zip(self.groups, self.actors, strict=True):
            position = find_position(group, actor.model.get("position"))
            self.normalizers[f"of_{group.name}"] = ObservationNormalizer(group, normalize, position)
        self.register_buffer("warming_up", None, persistent=False)
        self.memory_shapes = {
            actor.group.key("memory"): actor.memory_shape
            for actor in self.actors
            if actor.memory_shape
        }
        self.in_keys = [group.key(*key) for group in self.groups for key in group.observed_keys]
        if self.memory_shapes:
            self.in_keys += [*self.memory_shapes, ("is_init",)]
        self.in_keys += [a.group.key(name) for a in self.actors for name in a.also_reads]
        self.action_keys = [group.key(*key) for group in self.groups for key in group.actions]
        self.out_keys = [
            *self.action_keys,
            *(actor.group.key("policy", key) for actor in self.actors for key in actor.recorded),
            *(("next", *key) for key in self.memory_shapes),
        ]
        self.eval()

    def normalizer(self, group_name: str) -> ObservationNormalizer:
        return self.normalizers[f"of_{group_name}"]

    def allow_warm_up(self) -> Tensor:
        """A flag that, while set, replaces exploring actions with uniform legal ones.

        It is a buffer, so it reaches compiled graphs and workers as the weights do.
        """
        self.warming_up = torch.ones((), dtype=torch.bool, device=self.device)
        return self.warming_up

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        for actor in self.actors:
            group = actor.group
            view = TensorDict(batch_size=tensordict.batch_size)
            for key in (*group.observed_keys, *map(as_key, actor.also_reads)):
                view.set(key, tensordict.get(group.key(*key)))
            if actor.memory_shape:
                view.set("memory", tensordict.get(group.key("memory")))
                view.set("is_init", group.per_agent(tensordict.get("is_init")))
            view = actor(self.normalizer(group.name)(view))

            action = view.get("action")
            if self.warming_up is not None and actor.is_exploring:
                uniform = actor.actions.uniform(action, view.get("action_mask", None))
                action = torch.where(self.warming_up, uniform, action)
                view.set("action", action)
            for key, value in actor.actions.to_env(action).items():
                tensordict.set(group.key(*key), value)
            for name in actor.recorded:
                tensordict.set(group.key("policy", name), view.get(name))
            if actor.memory_shape:
                tensordict.set(("next", *group.key("memory")), view.get(("next", "memory")))
        return tensordict

    def rebuilt(self) -> Policy:
        """The same architecture with weights of its own."""
        return Policy([Actor.rebuild(a.describe(), a.group) for a in self.actors], self.normalize)

    def describe(self) -> dict[str, Any]:
        return {"actors": [actor.describe() for actor in self.actors], "normalize": self.normalize}

    @classmethod
    def rebuild(cls, description: Mapping[str, Any]) -> Policy:
        return cls(map(Actor.rebuild, description["actors"]), description["normalize"])

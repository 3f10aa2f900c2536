"""What an actor runs, in a local process or on Ray."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import torch
from numpy.typing import NDArray
from torch import Tensor

from torchrl_ext import registry
from torchrl_ext.data import Collection
from torchrl_ext.data.appraisal import Appraiser
from torchrl_ext.data.tally import Tally
from torchrl_ext.envs import EnvMaker
from torchrl_ext.envs.batched import to_arrays
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.envs.transforms import load_transform_state
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Controller, Policy
from torchrl_ext.seeding import derive_seed, seed_everything


class Kit(NamedTuple):
    """What every actor gets a copy of. `tensors` are those of its modules."""

    make_env: EnvMaker
    policy: Policy
    controller: Controller
    appraiser: Appraiser | None
    compiler: Compiler
    steps: int
    tensors: list[Tensor]
    transform_state: dict[str, Tensor]

    def packed(self) -> bytes:
        file = io.BytesIO()
        try:
            _ForCpu(file).dump(self)
        except (pickle.PicklingError, TypeError) as error:
            raise UsageError(
                f"Actors must be sent the env's factory and the model, but: {error}. "
                "Let the factory create that object itself."
            ) from None
        return file.getvalue()


class _ForCpu(cloudpickle.Pickler):
    """A learner's GPU may not be there where the copy is opened."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device, ("cpu",)
        if type(value) is Tensor and not value.is_cpu:
            return value.detach().cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        return super().reducer_override(value)


class Start(NamedTuple):
    kit: bytes
    imports: Sequence[str]
    seed: int
    copies: range
    """Its own, among all of the run's."""


class Rollout(NamedTuple):
    views: Arrays
    priorities: NDArray[Any] | None
    tally: Tally
    transform_state: dict[str, Tensor]
    modes: dict[str, Any]
    progress: tuple[int, float]
    """Its lesson, and the success rate if it has just judged a block of episodes."""


class Actor:
    """A `Collection` of a share of the env's copies, with the weights that each call brings."""

    _collection: Collection | None = None

    def collect(
        self, weights: list[NDArray[Any]], frames: int, lesson: int, start: Start | None
    ) -> Rollout:
        if start:
            self._start(start)
        collection = self._collection
        assert collection is not None
        for own, new in zip(self._arrays, weights, strict=True):
            own[...] = new
        collection.frames, collection.tally = frames, Tally(collection.policy.groups)
        if scenarios := collection.env.episodes.scenarios:
            scenarios.catch_up(lesson)
            scenarios.success_rate = math.nan
        views = collection.collect()
        return Rollout(
            to_arrays(views),
            None if collection.priorities is None else collection.priorities.numpy(),
            collection.tally,
            collection.transform_state() if self._is_first else {},
            self._compiler.modes,
            (scenarios.lesson, scenarios.success_rate) if scenarios else (0, math.nan),
        )

    def _start(self, start: Start) -> None:
        torch.set_num_threads(1)
        registry.import_modules(start.imports)
        kit: Kit = pickle.loads(start.kit)
        seed_everything(derive_seed(start.seed, "policy"))
        last = max(kit.make_env.config["num_envs"] - 1, 1)
        for actor in kit.policy.actors:
            actor.ranks = (start.copies[0] / last, start.copies[-1] / last)
        env = kit.make_env(start.seed, len(start.copies), trains=True)
        load_transform_state(env, kit.transform_state)
        self._collection = Collection(
            env,
            kit.make_env,
            kit.policy,
            kit.steps,
            config={"name": "fast"},
            seed=start.seed,
            compiler=kit.compiler,
        )
        self._collection.controller, self._collection.appraiser = kit.controller, kit.appraiser
        self._arrays = [tensor.detach().numpy() for tensor in kit.tensors]
        self._compiler, self._is_first = kit.compiler, start.copies[0] == 0

    def close(self) -> None:
        if self._collection is not None:
            self._collection.close()

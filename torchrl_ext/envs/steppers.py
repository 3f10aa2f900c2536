"""An env as a stepper of plain arrays."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Protocol
from unittest import mock

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl import envs
from torchrl.envs import EnvBase

from torchrl_ext.envs.batched import BatchedEnv, to_arrays
from torchrl_ext.envs.episodes import DONE
from torchrl_ext.envs.simulator import Indices
from torchrl_ext.envs.spaces import Arrays, Key, as_key
from torchrl_ext.graph.replaying import replayer
from torchrl_ext.graph.tracing import trace

# Their steps read nothing but tensors. Any other may read the env, a clock or a global variable,
# which a recording would freeze unseen.
RECORDED = (
    *(envs.CatFrames, envs.CatTensors, envs.FlattenObservation, envs.PermuteTransform),
    *(envs.ClipTransform, envs.ObservationNorm, envs.RewardClipping, envs.RewardScaling),
    *(envs.SignTransform, envs.UnsqueezeTransform),
)


class Stepper(Protocol):
    """An env that restarts its finished copies, seen as arrays."""

    @property
    def now(self) -> Arrays: ...
    def reset(self, copies: Indices | None = None) -> Arrays: ...
    def step_and_reset(self, actions: Arrays) -> tuple[Arrays, Arrays]: ...
    def state_dict(self) -> dict[str, Any] | None: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


def stepper_for(env: EnvBase) -> Stepper:
    """Without transforms, a step builds no TensorDict, which is most of TorchRL's cost."""
    if isinstance(env, BatchedEnv):
        return env.episodes
    is_plain = all(type(each) in RECORDED and not each.in_keys_inv for each in env.transform)
    # Recording tells changed tensors by their versions, which inference mode does not count.
    records = is_plain and not torch.is_inference_mode_enabled()
    return (_RecordedStepper if records else _TransformedStepper)(env)


class _TransformedStepper:
    def __init__(self, env: EnvBase) -> None:
        self._env, self._action_keys = env, [as_key(key) for key in env.action_keys]
        self._carrier = TensorDict()
        self.now: Arrays = {}

    def reset(self, copies: Indices | None = None) -> Arrays:
        if copies is None:
            return self._carry(self._env.reset())
        mask = torch.zeros(*self._env.batch_size, 1, dtype=torch.bool)
        mask[copies] = True
        return self._carry(self._env.reset(self._carrier.set("_reset", mask)))

    def step_and_reset(self, actions: Arrays) -> tuple[Arrays, Arrays]:
        for key in self._action_keys:
            self._carrier.set(key, torch.from_numpy(actions[key]))
        stepped, following = self._env.step_and_maybe_reset(self._carrier)
        return to_arrays(stepped.get("next")), self._carry(following)

    def _carry(self, tensordict: TensorDictBase) -> Arrays:
        self._carrier, self.now = tensordict, to_arrays(tensordict)
        return self.now

    def state_dict(self) -> dict[str, Any] | None:
        episodes = self._env.episodes.state_dict()
        if episodes is None:
            return None
        return {
            "episodes": episodes,
            "now": self.now,
            "transform": self._env.transform.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._env.episodes.load_state_dict(state["episodes"])
        self._env.transform.load_state_dict(state["transform"])
        for key, array in state["now"].items():
            self._carrier[key] = torch.tensor(array)
        self._carry(self._carrier)


class _RecordedStepper(_TransformedStepper):
    """Replays the transforms' step on the arrays that they read. Resets go through TorchRL."""

    _replay: Callable[..., Sequence[Tensor]] | None = None

    def reset(self, copies: Indices | None = None) -> Arrays:
        self._carrier = self._env.base_env.to_tensordict(self.now)
        return super().reset(copies)

    def step_and_reset(self, actions: Arrays) -> tuple[Arrays, Arrays]:
        base = self._env.base_env
        raw = base.episodes.step(base.fitted_actions(actions.__getitem__))
        replay = self._replay or self._record(raw)
        inputs = [torch.from_numpy(raw[key]) if read else None for key, read in self._reads]
        after = {key: raw[key] for key in self._untouched}
        after.update(zip(self._written, map(Tensor.numpy, replay(*inputs)), strict=True))
        self.now = {key: after.get(key, array) for key, array in self.now.items()}
        if after[DONE].any():
            self._carry(self._env.maybe_reset(base.to_tensordict(self.now)))
        return after, self.now

    def _record(self, raw: Arrays) -> Callable[..., Sequence[Tensor]]:
        example = self._env.base_env.to_tensordict(raw)

        def transformed(*tensors: Tensor) -> dict[Key, Tensor]:
            given, step = dict(zip(raw, map(Tensor.clone, tensors), strict=True)), example.copy()
            for key, tensor in given.items():
                step.set(key, tensor)
            items = self._env.transform._step(step.empty(), step).items(True, True)
            outputs = {as_key(key): tensor for key, tensor in items}
            self._untouched = [
                k for k, t in outputs.items() if not t._version and t is given.get(k)
            ]
            return {key: tensor for key, tensor in outputs.items() if key not in self._untouched}

        with contextlib.ExitStack() as patches:
            for each in self._env.transform:
                if isinstance(each, envs.RewardScaling):  # It branches on a constant tensor.
                    flag = bool(each.standard_normal)
                    patches.enter_context(mock.patch.dict(vars(each), standard_normal=flag))
            recording = trace(transformed, [example.get(key) for key in raw])
        inputs = recording.module.graph.find_nodes(op="placeholder")
        self._reads = [(key, bool(node.users)) for key, node in zip(raw, inputs, strict=False)]
        self._written, self._replay = recording.keys, replayer(recording)
        return self._replay

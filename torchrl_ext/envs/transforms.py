"""TorchRL transforms from `env.transforms`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchrl import envs
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv

from torchrl_ext import registry
from torchrl_ext.errors import UsageError


def with_transforms(env: EnvBase, configs: Sequence[Mapping[str, Any]]) -> EnvBase:
    if not configs:
        return env
    transforms = [_build(config) for config in configs]
    specs = (env.observation_spec, env.full_action_spec, env.full_reward_spec, env.full_done_spec)
    known = {key for spec in specs for key in spec.keys(True)}
    for transform in transforms:
        # TorchRL skips a transform whose keys are absent, or fails far from the cause.
        for key in transform.in_keys or ():
            if key not in known:
                raise UsageError(
                    f"env.transforms: {type(transform).__name__} reads {key!r}, which the env "
                    f"lacks. Set its in_keys to some of {sorted(known, key=str)}."
                )
        known.update(transform.out_keys or ())
    return TransformedEnv(env, Compose(*transforms))


def _build(config: Any) -> Any:
    """Like Hydra's `instantiate`, but only for transforms: a config cannot call just anything."""
    if not isinstance(config, Mapping) or "_target_" not in config:
        raise UsageError(f"Each entry of env.transforms needs a _target_, unlike {config!r}.")
    module, _, name = str(config["_target_"]).replace(":", ".").rpartition(".")
    kind = registry.locate(f"{module or 'torchrl.envs'}:{name}")
    if not (isinstance(kind, type) and issubclass(kind, Transform)):
        raise UsageError(f"env.transforms: {config['_target_']} is not a TorchRL Transform.")
    if issubclass(kind, envs.VecNorm | envs.VecNormV2):
        raise UsageError(
            f"env.transforms: {name} would keep other statistics in each worker and in "
            "evaluation. Use normalize.observations=true, which is saved with the agent."
        )
    arguments = {key: _argument(key, value) for key, value in config.items() if key != "_target_"}
    registry.check_arguments(kind.__init__, f"env.transforms ({name})", None, **arguments)
    return kind(**arguments)


def _argument(name: str, value: Any) -> Any:
    if isinstance(value, Mapping) and "_target_" in value:
        return _build(value)
    # YAML has no tuples, and a nested key must be one.
    if name.endswith("_key") and isinstance(value, list):
        return tuple(value)
    if "keys" in name and isinstance(value, list):
        return [tuple(key) if isinstance(key, list) else key for key in value]
    return value


def transform_state(env: EnvBase) -> dict[str, Tensor]:
    if not isinstance(env, TransformedEnv):
        return {}
    tensors = (*env.transform.named_parameters(), *env.transform.named_buffers())
    return {name: t.detach() for name, t in tensors if not torch.nn.parameter.is_lazy(t)}


def load_transform_state(env: EnvBase, state: Mapping[str, Tensor]) -> None:
    """Take over what training's transforms have learned, but not what they keep per copy."""
    for name, tensor in transform_state(env).items():
        if name in state and state[name].shape == tensor.shape:
            tensor.copy_(state[name])

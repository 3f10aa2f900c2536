"""TorchRL transforms from `env.transforms`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchrl import envs
from torchrl.envs import Compose, EnvBase, Transform, TransformedEnv

from torchrl_ext import registry
from torchrl_ext.envs.spaces import Key, as_key
from torchrl_ext.errors import UsageError

# They step past the end of an episode, and a loaded agent has no env for them to step.
_STEPPING = (
    envs.FrameSkipTransform,
    envs.NoopResetEnv,
    envs.MultiAction,
    envs.ConditionalPolicySwitch,
)


def keeps_statistics(kind: type) -> bool:
    return issubclass(kind, envs.VecNorm | envs.VecNormV2)


def running_statistics(culprit: str) -> UsageError:
    return UsageError(
        f"{culprit} would keep other statistics in training, in evaluation and in a loaded agent. "
        "Use normalize.observations=true or PPO's normalize.returns=true, which are saved."
    )


def with_transforms(env: EnvBase, configs: Sequence[Mapping[str, Any]]) -> EnvBase:
    if not configs:
        return env
    transforms = [_build(config) for config in configs]
    _check_keys(env, transforms)
    transformed = TransformedEnv(env, Compose(*transforms))
    observed = [group.key("observation") for group in env.simulator.groups]
    needed = {key for key in _keys_of(env) if not any(_is_within(key, o) for o in observed)}
    if lost := sorted((needed | set(observed)) - _keys_of(transformed)):
        raise UsageError(f"env.transforms remove {_spelt(lost[0])}, which training reads.")
    return transformed


def _check_keys(env: EnvBase, transforms: Sequence[Transform]) -> None:
    """TorchRL skips a transform whose keys are absent, and no policy sees what lies elsewhere."""
    known = _keys_of(env)
    observed = [group.key("observation") for group in env.simulator.groups]
    astray: dict[Key, str] = {}
    for transform in transforms:
        name = type(transform).__name__
        reads = {as_key(key) for key in transform.in_keys or ()}
        writes = {as_key(key) for key in transform.out_keys or ()}
        if absent := sorted((reads | set(map(as_key, transform.in_keys_inv or ()))) - known):
            raise UsageError(
                f"env.transforms: {name} reads {_spelt(absent[0])}, which the env lacks. Set its "
                f"in_keys to some of: {', '.join(map(_spelt, sorted(known)))}."
            )
        if any(key in astray or _is_within(key, o) for key in reads for o in observed):
            astray = {key: by for key, by in astray.items() if key not in reads}
            astray |= {
                k: name for k in writes - known if not any(_is_within(k, o) for o in observed)
            }
        known |= writes | set(map(as_key, transform.out_keys_inv or ()))
    for key, name in astray.items():
        raise UsageError(
            f"env.transforms: {name} writes {_spelt(key)}, which no policy sees. "
            f"Let it write {_spelt(observed[0])}."
        )


def _keys_of(env: EnvBase) -> set[Key]:
    specs = (env.observation_spec, env.full_action_spec, env.full_reward_spec, env.full_done_spec)
    return {as_key(key) for spec in specs for key in spec.keys(True)}


def _is_within(key: Key, parent: Key) -> bool:
    return key[: len(parent)] == parent


def _spelt(key: Key) -> str:
    """As in a config."""
    return key[0] if len(key) == 1 else f"[{','.join(key)}]"


def _build(config: Any) -> Any:
    """Like Hydra's `instantiate`, but only for transforms: a config cannot call just anything."""
    if not isinstance(config, Mapping) or "_target_" not in config:
        raise UsageError(f"Each entry of env.transforms needs a _target_, unlike {config!r}.")
    module, _, name = str(config["_target_"]).replace(":", ".").rpartition(".")
    kind = registry.locate(f"{module or 'torchrl.envs'}:{name}")
    if not (isinstance(kind, type) and issubclass(kind, Transform)):
        raise UsageError(f"env.transforms: {config['_target_']} is not a TorchRL Transform.")
    if keeps_statistics(kind):
        raise running_statistics(f"env.transforms: {name}")
    if issubclass(kind, _STEPPING):
        raise UsageError(
            f"env.transforms: {name} steps the env by itself, which a loaded agent cannot do. "
            "Put it inside the env, as a wrapper in your factory."
        )
    arguments = {key: _argument(key, value) for key, value in config.items() if key != "_target_"}
    initialize = kind.__init__  # type: ignore[misc]
    registry.check_arguments(initialize, f"env.transforms ({name})", None, **arguments)
    try:
        transform = kind(**arguments)
    except (TypeError, ValueError, RuntimeError) as error:
        if not kind.__module__.startswith("torchrl."):
            raise
        raise UsageError(f"env.transforms: {name} refuses its arguments: {error}") from None
    if isinstance(transform, envs.ObservationNorm) and not transform.initialized:
        raise UsageError(
            "env.transforms: ObservationNorm needs loc and scale. To learn them, use "
            "normalize.observations=true instead."
        )
    return transform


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

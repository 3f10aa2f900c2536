"""Start from a policy that rlgym-ppo or rlgym-learn saved. No code from its files runs.

Both save plain state dicts of ReLU networks, with keys such as `model.0.weight`.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchrl_ext.config.overrides import spelt
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.models import Actor, Policy, StochasticActor
from torchrl_ext.training.update import Learner

Layers = list[tuple[Tensor, Tensor]]

# Each file that holds an actor, with the one that holds its critic.
_CRITIC_FILES = {
    "PPO_POLICY.pt": "PPO_VALUE_NET.pt",
    "actor.pt": "critic.pt",
    "actor_critic.pt": "actor_critic.pt",
}
_MULTI_DISCRETE_BINS = [3, 3, 3, 3, 3, 2, 2, 2]
_PLAIN_MODEL = {
    "id": "mlp",
    "activation": "relu",
    "norm": None,
    "memory": None,
    "agent_ids": False,
}


def find_policy(source: str) -> Path | None:
    """The actor's file, if `source` is that file or the folder of such a checkpoint."""
    path = Path(source).expanduser()
    inside = (folder / name for folder in (path, path / "ppo_learner") for name in _CRITIC_FILES)
    return next((f for f in (path, *inside) if f.name in _CRITIC_FILES and f.is_file()), None)


def import_policy(
    file: Path, policy: Policy, learners: Sequence[Learner], transforms: Sequence[Mapping[str, Any]]
) -> None:
    """Give every actor the file's action probabilities, and each critic that fits its weights."""
    weights = _read(file)
    if any("mean_head" in key for key in weights):
        raise _continuous(file)
    if not (layers := _layers(weights, "actor.")):
        raise UsageError(f"{file} holds neither a DiscreteFF nor a MultiDiscreteFF.")
    for actor in policy.actors:
        _check_spaces(file, layers, actor)
    if needed := _missing_settings(file, layers, policy, transforms):
        raise UsageError(f"The policy in {file} needs {' '.join(needed)}")
    for actor in policy.actors:
        if not all(_fill(trunk, layers) for trunk in actor.network.trunks):
            raise UsageError(f"The policy in {file} needs a plain MLP, with no model.encoders.")

    critic_file = file.with_name(_CRITIC_FILES[file.name])
    values = _layers(_read(critic_file), "critic.") if critic_file.is_file() else []
    for learner in learners:
        critic = getattr(learner.loss, "critic_network", None)
        if critic is None or not _fill(critic, values):
            notify(f"start_from has no critic that fits {learner.actor.group.name}, so it is new.")


def _read(file: Path) -> dict[str, Tensor]:
    try:
        weights = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # Which error comes depends on what is wrong with the file.
        raise UsageError(f"{file} is damaged, or holds more than tensors.") from None
    if not (isinstance(weights, dict) and all(map(torch.is_tensor, weights.values()))):
        raise UsageError(f"{file} is not the state dict of a network.")
    return {str(key): value for key, value in weights.items()}


def _layers(weights: Mapping[str, Tensor], part: str) -> Layers:
    """Linear layers with one activation between each two, or nothing if it holds anything else."""
    if any(re.match(r"(actor|critic)\.", key) for key in weights):
        weights = {k.removeprefix(part): v for k, v in weights.items() if k.startswith(part)}
    keys = [(f"model.{i}.weight", f"model.{i}.bias") for i in range(0, len(weights), 2)]
    if weights.keys() != {key for pair in keys for key in pair}:
        return []
    layers = [(weights[weight], weights[bias]) for weight, bias in keys]
    return layers if all(w.ndim == 2 and b.shape == w.shape[:1] for w, b in layers) else []


def _continuous(file: Path) -> UsageError:
    return UsageError(
        f"{file} cannot start a policy with continuous actions. The widths of rlgym-ppo's "
        "ContinuousPolicy and rlgym-learn's ContinuousActor depend on the observation, and those "
        "of ppo do not. DiscreteFF and MultiDiscreteFF can be imported."
    )


def _check_spaces(file: Path, layers: Layers, actor: Actor) -> None:
    if not isinstance(actor, StochasticActor):
        raise UsageError(f"{file} holds a PPO policy. Train it with ppo, ippo or mappo.")
    if actor.actions.continuous:
        raise _continuous(file)
    inputs, outputs, group = layers[0][0].shape[1], len(layers[-1][0]), actor.group
    served = [[outputs], *[_MULTI_DISCRETE_BINS] * (outputs == sum(_MULTI_DISCRETE_BINS))]
    if group.observation_space.shape != (inputs,) or actor.actions.sizes not in served:
        raise UsageError(
            f"The policy in {file} maps {inputs} numbers to {outputs} scores, but {group.name} "
            f"needs {group.observation_space} to {group.action_space}. Use the observation "
            "builder and action parser that it was trained with."
        )


def _missing_settings(
    file: Path, layers: Layers, policy: Policy, transforms: Sequence[Mapping[str, Any]]
) -> list[str]:
    model = _PLAIN_MODEL | {"hidden": [len(weight) for weight, _ in layers[:-1]]}
    needed = [
        f"model.{key}={spelt(value)}"
        for key, value in model.items()
        if any(actor.model[key] != value for actor in policy.actors)
    ]
    if policy.normalize:
        needed.append("normalize.observations=false")
    keys = [list(group.key("observation")) for group in policy.groups]
    standardizing = _standardizing(file.with_name("BOOK_KEEPING_VARS.json"), keys)
    if any(transform not in transforms for transform in standardizing):
        needed.append(f"env.transforms={spelt(standardizing)}")
    return needed


def _standardizing(file: Path, keys: list[list[str]]) -> list[dict[str, Any]]:
    """rlgym-ppo's `standardize_obs` uses the first feature's statistics for all, and clips at 5."""
    try:
        stats = json.loads(file.read_bytes()).get("obs_running_stats") if file.is_file() else None
        if stats is None:
            return []
        mean, variance = 0.0, 1.0
        if stats["count"] > 1:
            mean, variance = float(stats["mean"][0]), stats["var"][0] / (stats["count"] - 1)
        shift = {"loc": mean, "scale": math.sqrt(variance) or 1.0, "standard_normal": True}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UsageError(f"{file} is damaged, so the policy's inputs are unknown.") from None
    return [
        {"_target_": "ObservationNorm", **shift, "in_keys": keys},
        {"_target_": "ClipTransform", "low": -5.0, "high": 5.0, "in_keys": keys},
    ]


def _fill(network: nn.Module, layers: Layers) -> bool:
    own = list(network.parameters())
    given = [tensor for layer in layers for tensor in layer]
    if fits := [p.shape for p in own] == [tensor.shape for tensor in given]:
        for parameter, tensor in zip(own, given, strict=True):
            parameter.detach().copy_(tensor)
    return fits

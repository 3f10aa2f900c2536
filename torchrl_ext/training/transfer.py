"""Actors of an earlier run, put to work for the groups of another env."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from gymnasium.spaces import Box
from omegaconf import DictConfig
from tensordict import TensorDictBase
from torch import Tensor, nn

from torchrl_ext import registry
from torchrl_ext.config.overrides import spelt
from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import Group
from torchrl_ext.envs.players import Player, RandomPlayer, ScriptedPlayer
from torchrl_ext.envs.spaces import Arrays, shape_of
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.graph import Compiler
from torchrl_ext.models import Actor, Policy
from torchrl_ext.training import checkpoints
from torchrl_ext.training.update import Learner

Saved = Mapping[str, Any]

# Other settings of a model change the shapes of its weights, or only how it is trained.
_UNSEEN_IN_SHAPES = ("id", "activation", "position", "hidden", "memory", "share_params")
_CRITICS = ("critic_network", "qvalue_network_params", "mixer_network_params")


def adapted(agent: Saved, groups: Sequence[Group]) -> Policy:
    """The saved policy for `groups`, which may have other numbers of agents."""
    actors = agent["policy"]["actors"]
    if not agent.get("had_env", True):
        groups = [_narrowed(group, Group.rebuild(actors[0]["group"])) for group in groups]
    with torch.random.fork_rng(devices=[]):  # Initial weights must not use up the caller's.
        rebuilt = [Actor.rebuild(actors[_index_for(agent, group)], group) for group in groups]
    policy = Policy(rebuilt, agent["policy"]["normalize"])
    _load_actors(policy, policy.actors, agent)
    return policy


def _narrowed(group: Group, saved: Group) -> Group:
    """With the saved action bounds, which a dataset's values set, if they lie within its own."""
    outer, inner = group.action_space, saved.action_space
    if not (isinstance(inner, Box) and isinstance(outer, Box)):
        return group
    is_within = inner.low in outer and inner.high in outer
    return replace(group, action_space=inner) if is_within else group


def start_from(source: str, policy: Policy, learners: Sequence[Learner]) -> None:
    """Give the actors, and the critics that fit, the weights of an earlier run."""
    state = checkpoints.open_run(source)
    agent = state["agent"]
    untrained = {group.name for group in policy.groups} & set(agent.get("players", ()))
    if untrained and len(untrained) < len(learners):
        notify(f"{source} did not train {' or '.join(sorted(untrained))}, which starts afresh.")
        learners = [learner for learner in learners if learner.actor.group.name not in untrained]
    actors = [learner.actor for learner in learners]
    needed = {"normalize.observations": (agent["policy"]["normalize"], policy.normalize)}
    for actor in actors:
        saved = agent["policy"]["actors"][_index_for(agent, actor.group)]
        if saved["kind"] != actor.describe()["kind"]:
            kind = saved["kind"].rpartition(":")[2]
            raise UsageError(f"start_from holds a {kind}, and this recipe trains another actor.")
        theirs, ours = saved["arguments"], actor.describe()["arguments"]
        prefix = f"groups.{actor.group.name}." if len(policy.actors) > 1 else ""
        for key in _UNSEEN_IN_SHAPES:
            needed[f"{prefix}model.{key}"] = (theirs["model"].get(key), ours["model"].get(key))
        for key in theirs.keys() & ours.keys() - {"model", "log_std_init"}:
            needed[f"{prefix}actor.{key}"] = (theirs[key], ours[key])
    if lines := [f"{key}={spelt(saved)}" for key, (saved, own) in needed.items() if saved != own]:
        raise UsageError(f"The policy in {source} needs {' '.join(lines)}")
    _load_actors(policy, actors, agent)
    for learner in learners:
        losses = state.get("update", {}).get("learners")
        _load_critics(learner, losses[_index_for(agent, learner.actor.group)] if losses else {})
        for name, target in learner.loss.named_children():
            if name.startswith("target_") and isinstance(target, TensorDictBase):
                target.data.update_(getattr(learner.loss, name.removeprefix("target_")).data)


def _index_for(agent: Saved, group: Group) -> int:
    """The saved actor of the same name, or else the only one if that run knew no such name."""
    saved = [Group.rebuild(actor["group"]) for actor in agent["policy"]["actors"]]
    names = [each.name for each in saved]
    name = agent.get("plays_as") or group.name
    is_only_choice = len(saved) == 1 and name not in agent.get("players", ())
    if name not in names and (agent.get("plays_as") or not is_only_choice):
        raise UsageError(
            f"The earlier run trained {' and '.join(names)}, not {name}. A frozen group takes "
            f"another's policy with groups.{group.name}.frozen_as={names[0]}."
        )
    index = names.index(name) if name in names else 0
    shapes = [{k: shape_of(v) for k, v in g.observations.items()} for g in (saved[index], group)]
    if shapes[0] != shapes[1] or saved[index].action_space != group.action_space:
        raise UsageError(
            f"The earlier run's policy maps {saved[index].observation_space} to "
            f"{saved[index].action_space}, but {group.name} needs {group.observation_space} to "
            f"{group.action_space}."
        )
    return index


def _load_actors(policy: Policy, actors: Sequence[Actor], agent: Saved) -> None:
    for actor in actors:
        index = _index_for(agent, actor.group)
        name = agent["policy"]["actors"][index]["group"]["name"]
        try:
            actor.load_state_dict(_under(agent["weights"], f"actors.{index}."))
        except RuntimeError as error:
            raise UsageError(f"The earlier run's weights do not fit {name}. {error}") from None
        normalizer, prefix = policy.normalizer(actor.group.name), f"normalizers.of_{name}."
        for part, module in normalizer.named_children():
            _load_if_fitting(module, _under(agent["weights"], f"{prefix}{part}."))


def _load_critics(learner: Learner, saved: Saved) -> None:
    # Beside critics of actions, this is one of states. Alone, it is a Q-learner's actor.
    has_state_value = hasattr(learner.loss, "qvalue_network")
    for name, critic in learner.loss.named_children():
        is_critic = name in _CRITICS or (name == "value_network_params" and has_state_value)
        if is_critic and not _load_if_fitting(critic, _under(saved.get("loss", {}), f"{name}.")):
            notify(f"start_from has no critic that fits {learner.actor.group.name}, so it is new.")


def _load_if_fitting(module: nn.Module, weights: Mapping[str, Any]) -> bool:
    own, given = (
        {name: value for name, value in each.items() if torch.is_tensor(value)}
        for each in (module.state_dict(), weights)
    )
    if fits := own.keys() == given.keys() and all(own[k].shape == given[k].shape for k in own):
        for name, value in own.items():
            value.detach().copy_(given[name])
    return fits


def _under(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in weights.items() if k.startswith(prefix)}


class FrozenPlayer(Player):
    """Acts as the loaded agent of an earlier run does."""

    def __init__(self, agent: Saved, group: Group) -> None:
        super().__init__(group)
        self.agent = agent
        policy = adapted(agent, [replace(group, state_space=None)])
        self._acting = Acting(policy, Compiler("trace"), "frozen", explore=False)

    def act(self, now: Arrays) -> Arrays:
        self._acting.memory = self.memory
        decided = self._acting(now)
        self.memory = self._acting.memory
        return {key: decided[key] for key in self._acting.policy.out_keys if key[1] == "action"}


def players_of(cfg: DictConfig, kept: Saved) -> dict[str, Callable[[Group], Player]]:
    """The makers of the groups that do not learn. `kept` has the agents already frozen."""
    players: dict[str, Callable[[Group], Player]] = {}
    for name, own in cfg.groups.items():
        if own.get("player") == "random":
            players[name] = RandomPlayer
        elif path := own.get("player"):
            if ":" not in path or not callable(function := registry.locate(path)):
                raise UsageError(f"groups.{name}.player must be random or module:function.")
            players[name] = functools.partial(ScriptedPlayer, function)
        elif own.get("frozen"):
            agent = kept.get(name) or _frozen(own.frozen, own.get("frozen_as"))
            players[name] = functools.partial(FrozenPlayer, agent)
    return players


def _frozen(source: str, plays_as: str | None) -> Saved:
    agent = checkpoints.open_run(source)["agent"]
    if agent["transforms"]:
        raise UsageError(f"{source} was trained with env.transforms, which a frozen group lacks.")
    registry.import_modules(agent["imports"])
    kept = {key: agent[key] for key in ("policy", "weights", "players") if key in agent}
    return kept | {"plays_as": plays_as}

"""Actors: modules that read a group's view and write `action`, as TorchRL's losses expect."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from tensordict import TensorDictBase
from tensordict.nn import TensorDictModuleBase
from tensordict.utils import expand_as_right
from torch import Tensor, nn
from torchrl.envs import ExplorationType, exploration_type
from torchrl.modules import TanhNormal

from torchrl_ext.envs import Group
from torchrl_ext.errors import UsageError
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.distributions import ActionDistribution
from torchrl_ext.models.network import Network
from torchrl_ext.plain_data import from_config


class Actor(TensorDictModuleBase):
    """Subclasses take `(group, model, **options)` and set `actions` and `network`.

    Those arguments are saved, so that a checkpoint rebuilds the actor without the recipe.
    """

    actions: ActionLayout
    network: Network
    out_keys: list[str] = ["action"]  # noqa: RUF012  (TensorDictModuleBase wants a list)
    recorded: ClassVar[tuple[str, ...]] = ("action",)
    """The outputs that a rollout keeps for the loss."""
    also_reads: ClassVar[tuple[str, ...]] = ()
    """What it needs of the env when it acts, beyond observations and masks."""
    ranks = (0.0, 1.0)
    """Where the first and last of the copies that it acts for stand among all of the run's."""
    _kinds: ClassVar[dict[str, type[Actor]]] = {}

    def __init__(self, group: Group, model: Mapping[str, Any], **options: Any) -> None:
        super().__init__()
        self.group = group
        self._arguments = from_config({"model": model, **options})

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Actor._kinds[f"{cls.__module__}:{cls.__qualname__}"] = cls

    @property
    def in_keys(self) -> list[Any]:
        """With all that a critic may read, since TorchRL's TD3 loss passes on only these."""
        keys = dict.fromkeys([*self.network.in_keys, *self.group.observed_keys, *self.group.states])
        return [key[0] if len(key) == 1 else key for key in keys]

    @property
    def memory_shape(self) -> tuple[int, ...] | None:
        """Of the `memory` that it reads, and writes under `next`. An episode starts with zeros."""
        return self.network.memory_shape

    @property
    def model(self) -> Mapping[str, Any]:
        return self._arguments["model"]

    @property
    def is_exploring(self) -> bool:
        return exploration_type() in (None, ExplorationType.RANDOM)

    def describe(self) -> dict[str, Any]:
        kind = f"{type(self).__module__}:{type(self).__qualname__}"
        return {"kind": kind, "group": self.group.describe(), "arguments": self._arguments}

    @staticmethod
    def rebuild(description: Mapping[str, Any], group: Group | None = None) -> Actor:
        module = description["kind"].partition(":")[0]
        if module.startswith("torchrl_ext.models."):  # A file may not ask for any other code.
            with contextlib.suppress(ModuleNotFoundError):
                importlib.import_module(module)
        kind = Actor._kinds.get(description["kind"])
        if kind is None:
            raise UsageError(
                f"This agent's actor is {description['kind']}. Import or define it before loading."
            )
        return kind(group or Group.rebuild(description["group"]), **description["arguments"])


class _ProbabilisticActor(Actor):
    dist_sample_keys: ClassVar[list[str]] = ["action"]
    log_prob_keys: ClassVar[list[str]] = ["action_log_prob"]


class StochasticActor(_ProbabilisticActor):
    """A categorical for each choice and a normal for each continuous value.

    The normal's width does not depend on the state. Its sample is stored and scored as drawn,
    and clipped only on its way to the env.
    """

    out_keys: list[str] = ["action", "action_log_prob"]  # noqa: RUF012
    recorded = ("action", "action_log_prob")

    def __init__(
        self,
        group: Group,
        model: Mapping[str, Any],
        log_std_init: float = 0.0,
        scale_actions: bool = True,
    ) -> None:
        super().__init__(group, model, log_std_init=log_std_init, scale_actions=scale_actions)
        self.actions = ActionLayout(group, scale_actions)
        outputs = self.actions.logits + self.actions.continuous
        self.network = Network(group, model, outputs, head_gain=0.01)
        if self.actions.continuous:
            agents = () if model["share_params"] else group.shape
            initial = torch.full((*agents, self.actions.continuous), float(log_std_init))
            self.log_std = nn.Parameter(initial)
        self.to(group.device)

    def get_dist(self, view: TensorDictBase) -> ActionDistribution:
        std = self.log_std.exp() if self.actions.continuous else 1.0
        return self.actions.distribution(self.network(view), std, view.get("action_mask", None))

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        distribution = self.get_dist(view)
        action = distribution.sample() if self.is_exploring else distribution.mode
        return view.update({"action": action, "action_log_prob": distribution.log_prob(action)})


class SquashedGaussianActor(_ProbabilisticActor):
    """A normal with a state-dependent width, squashed into the action bounds by tanh."""

    one: Tensor

    def __init__(self, group: Group, model: Mapping[str, Any]) -> None:
        super().__init__(group, model)
        self.actions = ActionLayout.bounded(group)
        self.network = Network(group, model, 2 * self.actions.continuous, head_gain=0.01)
        self.register_buffer("one", torch.ones(()), persistent=False)
        self.to(group.device)

    def get_dist(self, view: TensorDictBase) -> TanhNormal:
        loc, log_std = self.network(view).chunk(2, -1)
        return TanhNormal(loc, log_std.clamp(-20, 2).exp(), low=-self.one, high=self.one)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        distribution = self.get_dist(view)
        action = distribution.rsample() if self.is_exploring else distribution.deterministic_sample
        return view.set("action", action)


class DeterministicActor(Actor):
    """An action squashed into its bounds. Exploring adds normal noise of width `noise`."""

    noise: Tensor

    def __init__(self, group: Group, model: Mapping[str, Any]) -> None:
        super().__init__(group, model)
        self.actions = ActionLayout.bounded(group)
        self.network = Network(group, model, self.actions.continuous, head_gain=0.01)
        self.register_buffer("noise", torch.zeros(()), persistent=False)
        self.to(group.device)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        action = self.network(view).tanh()
        if self.is_exploring:
            action = (action + self.noise * torch.randn_like(action)).clamp(-1, 1)
        return view.set("action", action)


class QActor(Actor):
    """The legal action of the highest value. Exploring takes a uniform one with chance `epsilon`.

    With `atoms` above one, a value is the mean of a distribution from `v_min` to `v_max`. From
    the first copy of the env to the last, `epsilon`'s power rises from 1 by `epsilon_spread`.
    """

    out_keys: list[str] = ["action", "action_value", "chosen_action_value"]  # noqa: RUF012
    epsilon: Tensor
    support: Tensor

    def __init__(
        self,
        group: Group,
        model: Mapping[str, Any],
        dueling: bool = False,
        atoms: int = 1,
        v_min: float = -10.0,
        v_max: float = 10.0,
        epsilon_spread: float = 0.0,
    ) -> None:
        super().__init__(group, model, dueling=dueling, atoms=atoms, v_min=v_min, v_max=v_max)
        if v_min >= v_max:
            raise UsageError(f"actor.v_min={v_min} must be below actor.v_max={v_max}.")
        self.actions, self.dueling, self.atoms = ActionLayout.one_choice(group), dueling, atoms
        self._epsilon_spread = epsilon_spread
        outputs = self.actions.logits * atoms
        self.network = Network(group, model, (atoms, outputs) if dueling else outputs)
        self.register_buffer("epsilon", torch.zeros(()), persistent=False)
        self.register_buffer("support", torch.linspace(v_min, v_max, atoms), persistent=False)
        self.to(group.device)

    def distributions(self, view: TensorDictBase) -> Tensor:
        """`[..., actions, atoms]`: log-probabilities, or with one atom the values themselves."""
        outputs = self.network(view).unflatten(-1, (-1, self.atoms))
        if self.dueling:
            value, advantages = outputs[..., :1, :], outputs[..., 1:, :]
            outputs = value + advantages - advantages.mean(-2, keepdim=True)
        return outputs.log_softmax(-1) if self.atoms > 1 else outputs

    def values(self, distributions: Tensor, view: TensorDictBase) -> Tensor:
        """Each action's value, with the illegal ones below all others."""
        weighted = distributions.exp() * self.support if self.atoms > 1 else distributions
        values, mask = weighted.sum(-1), view.get("action_mask", None)
        if mask is None:
            return values
        # An episode's last observation may allow nothing, and may still be bootstrapped from.
        return torch.where(mask | ~mask.any(-1, keepdim=True), values, -torch.inf)

    def forward(self, view: TensorDictBase) -> TensorDictBase:
        values = self.values(self.distributions(view), view)
        best, action = values.max(-1, keepdim=True)
        if self.is_exploring:
            uniform = self.actions.uniform(action, view.get("action_mask", None))
            epsilon = self.epsilon
            if self._epsilon_spread:
                ranks = torch.linspace(*self.ranks, len(best), device=best.device)
                epsilon = epsilon ** (1 + self._epsilon_spread * expand_as_right(ranks, best))
            action = torch.where(torch.rand_like(best) < epsilon, uniform, action)
        return view.update({"action": action, "action_value": values, "chosen_action_value": best})

"""TorchRL's three DreamerV3 losses, joined so that they record as one graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModule
from torch import Tensor, nn
from torchrl.objectives import DreamerV3ActorLoss, DreamerV3ModelLoss, DreamerV3ValueLoss

from torchrl_ext.errors import UsageError
from torchrl_ext.models.dreamer import Behaviour, DreamerActor
from torchrl_ext.models.world_model import UNIMIX, WorldModel


def model_loss(world: WorldModel, **options: Any) -> DreamerV3ModelLoss:
    """Reconstruction, reward and continuation, and the two KL terms with free nats."""
    loss = DreamerV3ModelLoss(
        _Predictions(world),
        kl_mode="separate",
        unimix=UNIMIX,
        lambda_continue=1.0,
        reco_symlog=False,  # The senses have applied it.
        num_reward_bins=world.two_hot.num_bins,
        **options,
    )
    senses = range(len(world.senses))
    loss.set_keys(pixels=[f"seen{i}" for i in senses], reco_pixels=[f"guess{i}" for i in senses])
    return loss


def actor_loss(
    actor: DreamerActor, gamma: float, lmbda: float, gradient: str, **options: Any
) -> DreamerV3ActorLoss:
    """The imagined λ-return over its recent range, and an entropy bonus."""
    if gradient == "dynamics" and actor.actions.sizes:
        raise UsageError("A discrete action needs imagination.gradient=reinforce.")
    reinforce = gradient == "reinforce" or bool(actor.actions.sizes)
    world = actor.network
    loss = DreamerV3ActorLoss(
        actor.behaviour,
        _Value(actor),
        _Imagination(world, differentiable=not reinforce),
        continuation_model=_Continuation(world),
        use_reinforce=reinforce,
        **options,
    )
    loss.set_keys(state="latent", belief="latent")
    loss.make_value_estimator(gamma=gamma, lmbda=lmbda, device=actor.group.device)
    return loss


def critic_loss(actor: DreamerActor) -> DreamerV3ValueLoss:
    """Cross-entropy against the imagined λ-return, and against a slow copy of the critic."""
    bins = actor.network.two_hot.num_bins
    return DreamerV3ValueLoss(
        _Value(actor), "two_hot", num_value_bins=bins, slow_critic_regularization=1.0
    )


class DreamerLoss(nn.Module):
    """Fits the model to sequences, then the actor and critic to `starts` imagined rollouts.

    TorchRL's own `DreamerV3Loss` would learn from the padding of short sequences. Here steps are
    drawn by their `share` of a sequence, which is zero for padding.
    """

    def __init__(
        self,
        model: DreamerV3ModelLoss,
        actor: DreamerV3ActorLoss,
        critic: DreamerV3ValueLoss,
        starts: int | None = None,
    ) -> None:
        super().__init__()
        self.model, self.actor, self.critic, self.starts = model, actor, critic, starts

    def forward(self, view: TensorDictBase) -> Mapping[str, Tensor]:
        world, share = self.model.world_model.world, view["share"]
        targets = world.read_sequences(view)
        latent, logits = world.observe(targets, view["action"], draw=True)
        steps = {f"seen{i}": target for i, target in enumerate(targets)}
        steps |= {"latent": latent, "posterior_logits": logits}
        for name in ("reward", "terminated"):  # Neither comes with the first observation.
            values = view["next", name]
            steps[name] = torch.cat([torch.zeros_like(values[:, :1]), values], 1)
        rows = drawn_evenly(torch.cat([share[:, :1], share], 1), latent.shape[:2].numel())
        real = {name: values.flatten(0, 1).index_select(0, rows) for name, values in steps.items()}
        fitted, _ = self.model(TensorDict({"next": real}, len(rows)))

        rows = drawn_evenly(share, self.starts or share.numel())
        starts = latent[:, :-1].detach().flatten(0, 1)[rows]
        acted, dreams = self.actor(TensorDict({"latent": starts}, len(rows)))
        valued, _ = self.critic(dreams)
        return {
            **fitted,
            **acted.select("loss_actor", "actor_entropy", "return_scale"),
            "loss_value": valued["loss_value"],
            "imagined_return": dreams["lambda_target"][:, 0].mean(),
        }


def drawn_evenly(weights: Tensor, count: int) -> Tensor:
    """Flat indices in proportion to `weights`, by systematic sampling: equal ones come once."""
    sums = weights.flatten().cumsum(0)
    points = torch.arange(count, device=sums.device) + torch.rand((), device=sums.device)
    # Just short of the end, so that rounding cannot pass the last row that has any weight.
    return torch.searchsorted(sums, points * (sums[-1] * (1 - 1e-6) / count), right=True)


class _Predictions(nn.Module):
    def __init__(self, world: WorldModel) -> None:
        super().__init__()
        self.world = world

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        world, latent = self.world, steps["next", "latent"]
        predictions = {f"guess{i}": sense(latent) for i, sense in enumerate(world.senses)}
        predictions["prior_logits"] = world.prior_logits(world.split(latent)[0])
        predictions["reward_logits"] = world.reward(latent)
        predictions["continue_pred"] = world.continuation(latent)
        return steps.update({"next": predictions})


class _Imagination(nn.Module):
    """What the actor's loss asks of an env. An env's own `rollout` branches on its done flags."""

    def __init__(self, world: WorldModel, differentiable: bool) -> None:
        super().__init__()
        self.world, self.differentiable = world, differentiable

    def reset(self, starts: TensorDictBase) -> TensorDictBase:
        return starts

    def rollout(
        self, max_steps: int, policy: Behaviour, tensordict: TensorDictBase, **_: Any
    ) -> TensorDictBase:
        world, latents, actions = self.world, [tensordict["latent"]], []
        with torch.set_grad_enabled(self.differentiable):
            for _step in range(max_steps):
                choice = policy(latents[-1].detach())
                actions.append(choice.normal.rsample() if self.differentiable else choice.sample())
                latents.append(world.imagine(latents[-1], actions[-1], draw=True))
            after = torch.stack(latents[1:], 1)
            following = {"latent": after, "reward": world.expected(world.reward, after)}
        steps = {"latent": torch.stack(latents[:-1], 1), "action": torch.stack(actions, 1)}
        return TensorDict({**steps, "next": following}, after.shape[:2])


class _Value(TensorDictModule):
    def __init__(self, actor: DreamerActor) -> None:
        super().__init__(actor.critic, ["latent"], ["state_value_logits", "state_value"])
        self.two_hot = actor.network.two_hot

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        logits = self.module(steps["latent"].flatten(0, -2)).unflatten(0, steps.shape)
        return steps.update({"state_value_logits": logits, "state_value": self.two_hot(logits)})


class _Continuation(nn.Module):
    in_keys = ("latent",)

    def __init__(self, world: WorldModel) -> None:
        super().__init__()
        self.world = world

    def forward(self, steps: TensorDictBase) -> TensorDictBase:
        return steps.set("continuation", self.world.goes_on(steps["latent"]))

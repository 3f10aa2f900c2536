"""DreamerV3's model of an env: a recurrent belief, a discrete state, and what they predict."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from tensordict import TensorDictBase
from torch import Tensor, nn
from torchrl.modules import (
    DreamerV3ImageDecoder,
    DreamerV3ImageEncoder,
    RSSMPosteriorV3,
    RSSMPriorV3,
    SymExpTwoHot,
)
from torchrl.modules.functional import symexp, symlog
from torchrl.modules.models.model_based import _straight_through_categorical

from torchrl_ext.envs import Group
from torchrl_ext.envs.spaces import Key, Leaf, is_image
from torchrl_ext.errors import UsageError
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.models.encoders import ObservationEncoder, build_body, build_model
from torchrl_ext.models.layers import module_list

UNIMIX = 0.01  # The uniform share of every categorical, which keeps its logarithms finite.
_STAGE_WIDTHS = (2, 3, 4, 4)


def head(inputs: int, outputs: int, model: Mapping[str, Any], gain: float = 1.0) -> nn.Module:
    body, size = build_model("mlp", (inputs,), model)
    last = nn.Linear(size, outputs)
    with torch.no_grad():
        last.weight.mul_(gain)
        last.bias.zero_()
    return nn.Sequential(body, last)


class Sense(nn.Module):
    """Reads some of an observation's arrays as one target, and encodes and decodes that.

    The target is an image of `shape` with values in [0, 1], or else a vector under symlog.
    """

    def __init__(self, leaves: Mapping[Key, Leaf], latent: int, model: Mapping[str, Any]) -> None:
        super().__init__()
        self.keys, self.is_image = list(leaves), all(map(is_image, leaves.values()))
        self.flatten = ObservationEncoder(leaves, {"id": "mlp", "image": None, "encoders": {}})
        self.shape: tuple[int, ...] = (self.flatten.size,)
        self.encoder: nn.Module
        if not self.is_image:
            self.encoder, self.size = build_body(self.flatten.size, model)
            self.decoder = head(latent, self.flatten.size, model)
            return
        values: Any = self.flatten.get_submodule("parts.0.0")  # It puts the channels first.
        channels, height, width = self.shape = values.shape
        widths = _STAGE_WIDTHS[: max(math.ceil(math.log2(min(height, width) / 4)), 1)]
        step = 2 ** len(widths)
        canvas = (channels, step * math.ceil(height / step), step * math.ceil(width / step))
        encoder = DreamerV3ImageEncoder(channels, model["channels"], widths)
        self.encoder, self.size = encoder, encoder.output_features(self.shape)
        self.decoder = DreamerV3ImageDecoder(
            latent, canvas, model["channels"], widths, num_blocks=1
        )

    def read(self, view: TensorDictBase) -> Tensor:
        flat = self.flatten([view.get(key).flatten(0, view.ndim - 1) for key in self.keys])
        return (flat if self.is_image else symlog(flat)).reshape(*view.shape, *self.shape)

    def forward(self, latent: Tensor) -> Tensor:
        guess = self.decoder(latent)
        return guess[..., : self.shape[1], : self.shape[2]] if self.is_image else guess

    def restore(self, target: Tensor) -> Tensor:
        return target.clamp(0, 1) if self.is_image else symexp(target)


class WorldModel(nn.Module):
    """A latent is a belief, which sums up the past and starts at zero, beside a one-hot state.

    A state is drawn if `draw` is set, with straight-through gradients. Otherwise it is the mode.
    """

    def __init__(self, group: Group, model: Mapping[str, Any], actions: ActionLayout) -> None:
        super().__init__()
        belief, blocks, width = model["memory_size"], model["blocks"], model["hidden"][-1]
        if blocks and belief % blocks:
            raise UsageError(f"model.blocks={blocks} must divide model.memory_size={belief}.")
        self.memory_shape = (belief,)
        self.in_keys: list[Key] = [*group.observations, ("memory",), ("is_init",)]
        self._state_shape = (model["variables"], model["classes"])
        self.latent_size = belief + math.prod(self._state_shape)
        self.actions = actions

        images = [{key: leaf} for key, leaf in group.observations.items() if is_image(leaf)]
        rest = {key: leaf for key, leaf in group.observations.items() if not is_image(leaf)}
        self.senses = module_list(
            Sense(leaves, self.latent_size, model) for leaves in (*images, rest) if leaves
        )
        sizes = {"hidden_dim": width, "rnn_hidden_dim": belief}
        sizes |= {"num_categoricals": model["variables"], "num_classes": model["classes"]}
        self.prior = RSSMPriorV3(
            action_dim=actions.logits + actions.continuous,
            recurrent_model="block_gru" if blocks else "gru",
            num_blocks=blocks,
            **sizes,
        )
        embedding = sum(sense.size for sense in self.senses)
        self.posterior = RSSMPosteriorV3(
            obs_embed_dim=embedding, use_rms_norm=bool(blocks), **sizes
        )
        self.two_hot = SymExpTwoHot(model["bins"])
        self.reward = head(self.latent_size, model["bins"], model, gain=0)
        self.continuation = head(self.latent_size, 1, model)

    def read(self, view: TensorDictBase) -> list[Tensor]:
        return [sense.read(view) for sense in self.senses]

    def read_sequences(self, view: TensorDictBase) -> list[Tensor]:
        """Of `[batch, steps]` transitions, all `steps + 1` observations."""
        pairs = zip(self.read(view[:, :1]), self.read(view["next"]), strict=True)
        return [torch.cat(pair, 1) for pair in pairs]

    def embed(self, targets: Sequence[Tensor]) -> Tensor:
        pairs = zip(self.senses, targets, strict=True)
        return torch.cat([sense.encoder(target) for sense, target in pairs], -1)

    def encode_action(self, action: Tensor) -> Tensor:
        """One-hot choices, then values cut to their bounds as the env gets them."""
        features = self.actions.features(action)
        return features / features.detach().abs().clamp_min(1)  # Clamping would have no gradient.

    def advance(self, belief: Tensor, state: Tensor, encoded_action: Tensor) -> Tensor:
        # The parts' `forward` always draws a state, which an exported agent must not.
        return self.prior._update_belief(state, belief, encoded_action)

    def prior_logits(self, belief: Tensor) -> Tensor:
        return self.prior.rnn_to_prior_projector(belief).unflatten(-1, self._state_shape)

    def posterior_logits(self, belief: Tensor, embedding: Tensor) -> Tensor:
        return self.posterior._logits(belief, embedding)

    def state(self, logits: Tensor, draw: bool) -> Tensor:
        if draw:
            return _straight_through_categorical(logits, UNIMIX).flatten(-2)
        classes = torch.arange(logits.shape[-1], device=logits.device)
        return (logits.argmax(-1, keepdim=True) == classes).flatten(-2).float()

    def split(self, latent: Tensor) -> Sequence[Tensor]:
        """The belief and the state."""
        return latent.split([*self.memory_shape, math.prod(self._state_shape)], -1)

    def observe(
        self, targets: Sequence[Tensor], actions: Tensor, draw: bool
    ) -> tuple[Tensor, Tensor]:
        """Latents and posterior logits after each of `[batch, steps + 1]` observations.

        TorchRL's `RSSMRolloutV3` would skip the first observation and the first action.
        """
        embeddings = self.embed([target.flatten(0, 1) for target in targets])
        belief = embeddings.new_zeros(len(actions), *self.memory_shape)
        encoded, steps = self.encode_action(actions).unbind(1), []
        for step, embedding in enumerate(embeddings.unflatten(0, (len(actions), -1)).unbind(1)):
            logits = self.posterior_logits(belief, embedding)
            state = self.state(logits, draw)
            steps.append((belief, state, logits))
            if step < len(encoded):
                belief = self.advance(belief, state, encoded[step])
        beliefs, states, logits = (torch.stack(each, 1) for each in zip(*steps, strict=True))
        return torch.cat([beliefs, states], -1), logits

    def imagine(self, latent: Tensor, action: Tensor, draw: bool) -> Tensor:
        """The next latent, without its observation."""
        belief, state = self.split(latent)
        belief = self.advance(belief, state, self.encode_action(action))
        return torch.cat([belief, self.state(self.prior_logits(belief), draw)], -1)

    def expected(self, logits: nn.Module, latent: Tensor) -> Tensor:
        """`[..., 1]`: the mean of the two-hot head `logits`, such as `reward`, at each latent."""
        return self.two_hot(logits(latent.flatten(0, -2))).reshape(*latent.shape[:-1], 1)

    def goes_on(self, latent: Tensor) -> Tensor:
        """`[..., 1]`: the chance that the episode has not terminated."""
        return self.continuation(latent.flatten(0, -2)).sigmoid().reshape(*latent.shape[:-1], 1)

"""Imagined beside real rollouts: how far a world model drifts once it stops observing."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from torchrl_ext.data import Replay
from torchrl_ext.data.samplers import as_sequences
from torchrl_ext.envs.groups import MASK
from torchrl_ext.models.dreamer import DreamerActor
from torchrl_ext.seeding import RandomStream
from torchrl_ext.training.files import replacing

_SEQUENCES, _OBSERVED, _IMAGINED = 16, 5, 25
_MOST_CURVES, _MOST_FRAMES = 7, 10


@torch.no_grad()
def compare_rollouts(replay: Replay, folder: Path) -> dict[str, float]:
    """The model sees a few stored steps, then only the actions. Draws `imagination.png`."""
    (actor,), storage = replay.policy.actors, replay.buffer.storage
    assert isinstance(actor, DreamerActor)
    world, name = actor.network, actor.group.name
    with RandomStream(0).active():  # Training must not depend on how often this runs.
        drawn, _ = replay.buffer.sampler.sample(storage, _SEQUENCES)
        rows, info = as_sequences(storage, drawn, _OBSERVED + _IMAGINED, 0)
    view = replay.policy.normalizer(name)(storage.get(rows)[name].to(actor.group.device))
    lengths = info[MASK].sum(1).to(actor.group.device)
    longest, length = int(lengths.argmax()), int(lengths.max())
    context = min(_OBSERVED, length // 2)  # transitions, so one more observation
    view = view[:, :length]
    real, actions = world.read_sequences(view), view["action"]

    seen, _ = world.observe([each[:, : context + 1] for each in real], actions[:, :context], False)
    latents = list(seen.unbind(1))
    for action in actions[:, context:].unbind(1):
        latents.append(world.imagine(latents[-1], action, draw=False))
    latent = torch.stack(latents, 1)
    imagined = [
        sense(latent.flatten(0, 1)).unflatten(0, latent.shape[:2]) for sense in world.senses
    ]
    rewards = view["next", "reward"], world.expected(world.reward, latent[:, 1:])

    pairs = [
        (sense.is_image, sense.restore(truth[longest]), sense.restore(guess[longest]))
        for sense, truth, guess in zip(world.senses, real, imagined, strict=True)
    ]
    _draw(folder / "imagination.png", pairs, [each[longest] for each in rewards], context)
    steps = torch.arange(length, device=lengths.device)
    counted = (steps >= context) & (steps < lengths.unsqueeze(1))
    errors = [(a - b)[:, 1:].flatten(2) for a, b in zip(real, imagined, strict=True)]
    return {
        "open_loop_error": torch.cat(errors, 2)[counted].square().mean().item(),
        "open_loop_reward_error": (rewards[0] - rewards[1])[counted].abs().mean().item(),
    }


def _draw(
    path: Path,
    senses: Sequence[tuple[bool, Tensor, Tensor]],
    rewards: Sequence[Tensor],
    context: int,
) -> None:
    from matplotlib.figure import Figure

    steps = torch.arange(len(rewards[0]) + 1)
    curves = [("reward", steps[1:], rewards[0].flatten(), rewards[1].flatten())]
    for _, real, imagined in (sense for sense in senses if not sense[0]):
        columns = range(min(real.shape[1], _MOST_CURVES))
        curves += [(f"value {i}", steps, real[:, i], imagined[:, i]) for i in columns]
    films = [pair for is_image, *pair in senses if is_image]
    heights = [1.8] * len(films) + [1.1] * len(curves)
    figure = Figure(figsize=(8, 0.6 + sum(heights)), layout="constrained")
    panels = figure.subplots(len(heights), height_ratios=heights, squeeze=False)[:, 0]

    shown = steps[:: -(-len(steps) // _MOST_FRAMES)]
    for axes, film in zip(panels, films, strict=False):
        frames = torch.stack(film).cpu()[:, shown]
        frames = frames if frames.shape[2] == 3 else frames[:, :, -1:].expand(-1, -1, 3, -1, -1)
        height, width = frames.shape[-2:]
        axes.imshow(frames.permute(0, 3, 1, 4, 2).reshape(2 * height, -1, 3).numpy())
        axes.set_xticks([(i + 0.5) * width for i in range(len(shown))], shown.tolist())
        axes.set_yticks([height / 2, 3 * height / 2], ["real", "imagined"])
    for axes, (label, times, real, imagined) in zip(panels[len(films) :], curves, strict=True):
        axes.plot(times.tolist(), real.tolist(), label="real")
        axes.plot(times.tolist(), imagined.tolist(), "--", label="imagined")
        axes.axvspan(0, context, color="0.92", label="observed")
        axes.set(ylabel=label, xlim=(0, len(steps) - 1))
    panels[-1].set_xlabel("step")
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    with replacing(path) as file:
        figure.savefig(file, format="png", dpi=100)

"""What uniformly random legal actions score."""

from __future__ import annotations

import contextlib

import numpy as np
from omegaconf import DictConfig

from torchrl_ext.envs import groups_of, make_env
from torchrl_ext.envs.episodes import DONE
from torchrl_ext.envs.players import RandomPlayer
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.seeding import RandomStream


def random_returns(config: DictConfig, episodes: int = 100) -> dict[str, float]:
    """By the names of an evaluation's figures, over the first episode of so many copies."""
    with contextlib.closing(make_env(config, num_envs=episodes)) as env, RandomStream(0).active():
        groups, stepper = groups_of(env), stepper_for(env)
        players = [RandomPlayer(group) for group in groups]
        returns = {group.name: np.zeros((episodes, len(group.agents) or 1)) for group in groups}
        now, playing = stepper.reset(), np.ones(episodes, bool)
        while playing.any():
            actions = {key: value for player in players for key, value in player.act(now).items()}
            after, now = stepper.step_and_reset(actions)
            for group in groups:
                so_far = after[group.key("episode_return")].reshape(episodes, -1)
                returns[group.name][playing] = so_far[playing]
            playing &= ~after[DONE][:, 0]
    by_group = {f"eval_return/{name}": float(own.mean()) for name, own in returns.items()}
    return {"eval_return": float(np.hstack(list(returns.values())).mean()), **by_group}

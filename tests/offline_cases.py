"""Datasets of `probes:Match`, and each offline recipe at a size that learns from one in seconds."""

import numpy as np

_SMALL = ("model.hidden=[16]", "batch_size=32", "optim.lr=1e-2", "env.num_envs=2")
_VALUES = (*_SMALL, "gamma=0.5")
_TRANSFORMER = (*_SMALL, "actor.width=8", "actor.layers=1", "model.sequence_length=2")
TINY_OFFLINE = {
    "bc": _SMALL,
    **dict.fromkeys(("iql", "discrete_iql"), _VALUES),
    "discrete_cql": (*_VALUES, "loss.min_q_weight=1"),
    "td3_bc": (*_VALUES, "loss.alpha=1.5"),
    "cql": (*_VALUES, "loss.num_random=2", "loss.alpha_init=0.1"),
    **dict.fromkeys(("decision_transformer", "online_dt"), _TRANSFORMER),
}
CONTINUOUS = ("td3_bc", "iql", "cql", "online_dt")


def match_file(path, continuous=False, skills=(0.4,), episodes=60):
    """Each episode's player acts rightly with one of the chances in `skills`, and else wrongly."""
    random = np.random.default_rng(0)
    signs = random.choice([-1.0, 1.0], (episodes, 11, 1))
    chances = np.resize(skills, episodes)[:, None, None]
    meant = np.where(random.random((episodes, 10, 1)) < chances, 1, -1) * signs[:, :-1]
    if continuous:
        actions = (meant / 2 + random.normal(0, 0.15, meant.shape)).clip(-1, 1).reshape(-1, 1)
        rewards = 1 - abs(actions - signs[:, :-1].reshape(-1, 1) / 2)
    else:
        actions, rewards = (meant > 0).astype(int).ravel(), 1.0 * (meant == signs[:, :-1]).ravel()
    np.savez(
        path,
        observations=signs[:, :-1].reshape(-1, 1),
        next_observations=signs[:, 1:].reshape(-1, 1),
        actions=actions,
        rewards=rewards,
        terminals=np.arange(episodes * 10) % 10 == 9,
        timeouts=np.zeros(episodes * 10, bool),
    )
    return f"dataset={path}"


def on_match(recipe, **options):
    """The recipe and its overrides, with the data in match.npz."""
    continuous = recipe in CONTINUOUS
    env = ("env.id=probes:Match", f"env.kwargs.continuous={continuous}")
    return recipe, *TINY_OFFLINE[recipe], *env, match_file("match.npz", continuous, **options)

"""Each recipe at a size that trains in seconds, and a way to look inside its run."""

import contextlib
from types import SimpleNamespace
from unittest import mock

from torchrl_ext.training import Run

_ON_POLICY = ("env.num_envs=4", "model.hidden=[32]")
_OFF_POLICY = ("warmup_frames=50", "batch_size=32", "model.hidden=[32]", "optim.lr=5e-3")
_CONTINUOUS = (*_OFF_POLICY, "env.kwargs.continuous=true")

TINY = {
    "ppo": (*_ON_POLICY, "rollout_steps=16", "batch_size=32", "epochs=4", "optim.lr=1e-2"),
    "a2c": (*_ON_POLICY, "optim.lr=5e-3"),
    "dqn": (*_OFF_POLICY, "target_every=64"),
    "rainbow": (*_OFF_POLICY, "target_every=64", "actor.v_min=0", "actor.v_max=12.5"),
    "discrete_sac": _OFF_POLICY,
    "sac": _CONTINUOUS,
    "tqc": (*_CONTINUOUS, "quantiles=5", "dropped_quantiles=1"),
    "crossq": (*_CONTINUOUS, "critic.hidden=[32]"),
    "redq": (*_CONTINUOUS, "num_critics=4", "updates_per_frame=2", "policy_delay=2"),
    "droq": (*_CONTINUOUS, "updates_per_frame=2", "policy_delay=2"),
    "td3": _CONTINUOUS,
    "ddpg": _CONTINUOUS,
}
OFF_POLICY = [name for name in TINY if name not in ("ppo", "a2c")]

_TEAM = ("env.num_envs=4", "model.hidden=[32]", "eval.episodes=8", "gamma=0.5")
_TEAM_PPO = (*_TEAM, "rollout_steps=16", "batch_size=32", "optim.lr=1e-2")
_TEAM_REPLAY = (*_TEAM, *_OFF_POLICY, "rollout_steps=1", "updates_per_frame=0.5", "tau=0.1")
TINY_TEAMS = {
    **dict.fromkeys(("ippo", "mappo"), _TEAM_PPO),
    **dict.fromkeys(("iddpg", "maddpg", "isac", "masac", "iql_marl", "qmix", "vdn"), _TEAM_REPLAY),
}

_ACTORS = ("env.num_envs=4", "rollout_steps=8")
_ACTORS_REPLAY = (*_ACTORS, *_OFF_POLICY, "updates_per_frame=0.25")
TINY_ACTORS = {  # tests/distributed trains these.
    "apex": (*_ACTORS_REPLAY, "target_every=64"),
    "r2d2": (*_ACTORS_REPLAY, "target_every=64", "model.memory_size=16", "model.sequence_length=4"),
    "impala": (*_ACTORS, "model.hidden=[32]", "optim.lr=1e-2"),
    "sac_async": (*_ACTORS_REPLAY, "env.kwargs.continuous=true", "updates_per_frame=0.5"),
}


@contextlib.contextmanager
def parts_of_run():
    """The source and the update that a recipe hands to its run."""
    parts, rounds = SimpleNamespace(), Run.rounds

    def noting(run, source, update, *more):
        parts.source, parts.update, parts.learner = source, update, update.learners[0]
        return rounds(run, source, update, *more)

    with mock.patch.object(Run, "rounds", noting):
        yield parts

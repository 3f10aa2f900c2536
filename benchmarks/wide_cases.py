"""Every script on a small and a large task. No setting here was tuned on its task."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import team_settings as team
from cases import Case
from random_data import FILE

GOAL, NEAR_FLOOR = 2.0, 2.0
"""A case whose time is over `NEAR_FLOOR` times its arithmetic and its env is bound by overhead."""


class Size(NamedTuple):
    continuous: str
    discrete: str
    width: int
    batch: int
    copies: int
    team: tuple[str, ...]


SIZES = {
    "small": Size(
        "env.id=InvertedPendulum-v5",
        "env.id=Acrobot-v1",
        48,
        48,
        2,
        ("env=pettingzoo", "env.id=mpe2.simple_reference_v3", "env.kwargs.max_cycles=25"),
    ),
    "large": Size(
        "env.id=Humanoid-v5",
        "env.id=LunarLander-v3",
        384,
        384,
        12,
        ("env=vmas", "env.id=transport", "env.kwargs.n_agents=8", "env.max_steps=100"),
    ),
}


def _case(recipe: str, peer: str | None, *overrides: str, preset: str | None = None) -> Case:
    return Case(recipe, overrides, GOAL, (peer,) if peer else (), preset=preset)


def _cases_of(size: Size) -> dict[str, Case]:
    width, copies = size.width, size.copies
    model = (f"model.hidden=[{width},{width}]",)
    net = (*model, f"batch_size={size.batch}")
    smooth, choice = (size.continuous, *net), (size.discrete, *net)
    rounds = (f"env.num_envs={copies}", "rollout_steps=96", "epochs=4")
    replay = ("buffer.size=100000", "warmup_frames=400")
    narrow = ("updates_per_frame=4", "policy_delay=4")
    data = (f"dataset.id={FILE}", "normalize.observations=false")
    actors = (f"env.num_envs={2 * copies}",)
    teams = (*size.team, *net, "env.num_envs=8", "rollout_steps=48")
    transformer = (*data, f"actor.width={width}", "model.sequence_length=12")
    sums = ("compile=false", "eval.episodes=1", "task.kwargs.largest=30")
    language = (*sums, f"prompts_per_round={copies // 2}", "group_size=6")
    cases = [
        _case("ppo", "sbx", *smooth, *rounds, preset="sb3"),
        _case("a2c", "sb3", size.discrete, *model, f"env.num_envs={copies}", preset="sb3"),
        dataclasses.replace(
            _case("dqn", None, *choice, *replay, "epsilon.over=1e-4", preset="sb3"),
            peers=("sb3", "sbx"),
        ),
        *(_case(r, "sbx", *smooth, *replay, preset="sb3") for r in ("sac", "td3", "tqc")),
        _case("crossq", "sbx", *smooth, *replay, f"critic.hidden=[{width},{width}]", preset="sb3"),
        _case("redq", "sbx", *smooth, *replay, *narrow, "num_critics=4", "critics_per_target=4"),
        _case("discrete_sac", "torchrl", *choice, *replay, "optim.lr=1e-3"),
        _case("mappo", "benchmarl", *team.BENCHMARL_MAPPO, *teams, "epochs=4"),
        _case("qmix", "benchmarl", *team.BENCHMARL_QMIX, *teams),
        _case("masac", "benchmarl", *team.BENCHMARL_MASAC, *teams),
        _case("impala", "rllib", size.discrete, *model, *actors),
        _case("r2d2", None, *choice, *actors, f"model.memory_size={width}"),
        *(_case(r, "d3rlpy", *smooth, *data, preset="mujoco") for r in ("bc", "td3_bc", "iql")),
        _case("cql", "d3rlpy", *smooth, *data, "loss.num_random=4", preset="mujoco"),
        _case("discrete_cql", "d3rlpy", *choice, *data, "optim.lr=1e-3"),
        _case("discrete_iql", None, *choice, *data),
        _case("decision_transformer", "d3rlpy", *smooth, *transformer, "optim.lr=1e-3"),
        _case("online_dt", None, *smooth, *transformer),
        _case("gail", None, *smooth, *rounds, f"dataset.id={FILE}"),
        _case("bandit", None, "env.id=quadratic", *net),
        _case("dreamer", None, *smooth, "imagination.starts=24", "imagination.horizon=4"),
        _case("skills", None, "agent=reactor_single", f"env.num_envs={10 * copies}", "jobs=1"),
        # grpo.py has the peer.
        *(_case(r, None, *language) for r in ("grpo", "expert_iteration")),
    ]
    named = {case.recipe: case for case in cases}
    ppo = (size.discrete, *net, *rounds)
    stack = "env.transforms=[{_target_:CatFrames,N:4,dim:-1,in_keys:[observation]}]"
    return named | {
        "ppo, LSTM": _case("ppo", "sb3", *ppo, "model=lstm", preset="sb3"),
        "ppo, transform": _case("ppo", "sbx", *ppo, stack, preset="sb3"),
    }


def _others() -> dict[str, Case]:
    small = _cases_of(SIZES["small"])
    pixels = ("env=atari", "env.id=ALE/Breakout-v5", "model=cnn", "model.hidden=[]")
    stock = ("env.id=InvertedPendulum-v5", "rollout_steps=512", "epochs=4")
    through_python = ("ppo", "sac", "qmix", "r2d2", "iql", "dreamer", "skills")
    return {
        "ppo, images": _case(
            "ppo", "sb3", *pixels, "env.num_envs=4", "rollout_steps=32", "epochs=2", preset="sb3"
        ),
        "dqn, images": _case(
            "dqn", "sb3", *pixels, "buffer.size=10000", "epsilon.over=1e-5", preset="sb3"
        ),
        "ppo, collector=direct": _case("ppo", "torchrl", *stock, "collector=direct", preset="sb3"),
        "ppo, collector=process": _case(
            "ppo", None, *stock, "collector=process", "env.num_envs=2", preset="sb3"
        ),
        **{
            f"{name}, small, tx.train": dataclasses.replace(
                small[name], interface="python", peers=()
            )
            for name in through_python
        },
    }


def _uncompiled(case: Case) -> Case:
    """Compiling takes minutes and gains least on large networks, so it is kept for close cases."""
    if "sbx" in case.peers or case.recipe in ("a2c", "masac", "bc", "decision_transformer"):
        return case
    return dataclasses.replace(case, overrides=("compile=trace", *case.overrides))


CASES = {
    f"{name}, {label}": _uncompiled(case) if label == "large" else case
    for label, size in SIZES.items()
    for name, case in _cases_of(size).items()
} | _others()

_FILLING = ("env.num_envs=10", "frames=20000", "warmup_frames=19900", "updates_per_frame=0.1")
CHORES = {
    label: (
        *("preset=sb3", size.continuous, f"model.hidden=[{size.width},{size.width}]", *_FILLING),
        *("buffer.size=20000", "checkpoint.every=5000", "eval.episodes=200"),
    )
    for label, size in SIZES.items()
}
"""SAC runs that time evaluation and checkpoints."""

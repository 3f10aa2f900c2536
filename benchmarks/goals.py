"""The runs that scores.py trains, as what follows `torchrl-ext train`, and their goals."""

from __future__ import annotations

from typing import NamedTuple


class Goal(NamedTuple):
    """The least median score. A control, which must fail its task, stays below it."""

    score: float
    is_control: bool = False

    def is_met(self, score: float) -> bool:
        return (score >= self.score) != self.is_control

    def __str__(self) -> str:
        return f"{'<' if self.is_control else '≥'} {self.score:g}"


CARTPOLE, PENDULUM = "env.id=CartPole-v1", "env.id=Pendulum-v1"
BLIND_CARTPOLE = "env.id=tasks:cartpole_without_velocities"

GOALS = {
    # Narrower than their papers' networks, so that the table can be made on a CPU.
    f"redq {PENDULUM} frames=6000 model.hidden=[64,64]": Goal(-200),
    f"droq {PENDULUM} frames=6000 model.hidden=[64,64]": Goal(-200),
    f"crossq {PENDULUM} frames=6000 critic.hidden=[256,256]": Goal(-200),
    **{f"{recipe} {PENDULUM}": Goal(-200) for recipe in ("sac", "tqc", "td3", "ddpg")},
    **{f"{r} {CARTPOLE}": Goal(475) for r in ("ppo", "a2c", "dqn", "rainbow", "discrete_sac")},
    "dqn env.id=MountainCar-v0 preset=mountain_car": Goal(-120),
    "ppo env.id=LunarLander-v3 frames=1000000": Goal(200),
    f"ppo {BLIND_CARTPOLE} model=gru": Goal(475),
    f"ppo {BLIND_CARTPOLE}": Goal(100, is_control=True),
    f"dqn {BLIND_CARTPOLE} model=gru frames=100000": Goal(475),
    f"dqn {BLIND_CARTPOLE} frames=100000": Goal(100, is_control=True),
    "mappo env.id=balance env.kwargs.n_agents=3": Goal(25),
}

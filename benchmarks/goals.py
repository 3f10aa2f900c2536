"""The runs that scores.py trains, as what follows `torchrl-ext train`, and their goals."""

from __future__ import annotations

from typing import NamedTuple


class Goal(NamedTuple):
    """The median of `metric` must reach `score`, or with `is_ceiling` stay below it."""

    run: str
    score: float
    is_ceiling: bool = False
    metric: str = "eval_return"
    against_random: str = ""
    """A group that random play replaces after training, so that two that learn can be scored."""

    def is_met(self, score: float) -> bool:
        return (score >= self.score) != self.is_ceiling

    def __str__(self) -> str:
        text = f"{'<' if self.is_ceiling else '≥'} {self.score:g}"
        return text if self.metric == "eval_return" else f"`{self.metric}` {text}"


CARTPOLE, PENDULUM = "env.id=CartPole-v1", "env.id=Pendulum-v1"
BLIND_CARTPOLE = "env.id=tasks:cartpole_without_velocities"
POPGYM = "env.id=popgym:popgym-RepeatPreviousEasy-v0"
REPEAT_PREVIOUS = f"{POPGYM} frames=15000 gamma=0.5"
LONG_MEMORY = f"{POPGYM} frames=40000 gamma=0.5 updates_per_frame=0.125"
MPE = "env=pettingzoo env.id=mpe2.simple"
TAG = f"mappo {MPE}_tag_v4 frames=600000"
TIC_TAC_TOE = "env=pettingzoo env.id=classic/tictactoe-v3"

GOALS = [
    *(Goal(f"{r} {CARTPOLE}", 475) for r in ("ppo", "a2c", "dqn", "rainbow", "discrete_sac")),
    *(Goal(f"{recipe} {PENDULUM}", -200) for recipe in ("sac", "tqc", "td3", "ddpg")),
    # Narrower than their papers' networks, so that the table can be made on a CPU.
    Goal(f"redq {PENDULUM} frames=6000 model.hidden=[64,64]", -200),
    Goal(f"droq {PENDULUM} frames=6000 model.hidden=[64,64]", -200),
    Goal(f"crossq {PENDULUM} frames=6000 critic.hidden=[256,256]", -200),
    Goal("dqn env.id=MountainCar-v0 preset=mountain_car", -120),
    Goal("ppo env.id=LunarLander-v3 preset=lunar_lander", 200),
    Goal(f"sac {PENDULUM} preset=pendulum", -200),
    # The lower ends of CleanRL's published spreads.
    Goal("ppo preset=mujoco env.id=Hopper-v5", 2383 - 272),
    Goal("ppo preset=mujoco env.id=HalfCheetah-v5", 1443 - 46),
    Goal(f"ppo {BLIND_CARTPOLE} model=gru", 475),
    Goal(f"ppo {BLIND_CARTPOLE}", 100, is_ceiling=True),
    Goal(f"dqn {REPEAT_PREVIOUS} model=gru", 0.9),
    Goal(f"dqn {REPEAT_PREVIOUS}", 0, is_ceiling=True),
    Goal("mappo preset=vmas env.id=balance env.kwargs.n_agents=3", 25),
    Goal("mappo preset=vmas env.id=navigation", 2),
    Goal("mappo preset=vmas env.id=sampling", 50),
    Goal(f"mappo {MPE}_spread_v4", -18),
    Goal(f"mappo {MPE}_speaker_listener_v4", -20),
    Goal(TAG, 30, metric="eval_return/adversary", against_random="agent"),
    Goal(TAG, -14, metric="eval_return/agent", against_random="adversary"),
    Goal("ippo preset=vmas env.id=navigation", 2),
    *(
        Goal(f"{recipe} env.id=navigation", 2)
        for recipe in ("masac", "isac", "maddpg", "iddpg", "qmix", "vdn", "iql_marl")
    ),
    Goal(f"ippo preset=board_game {TIC_TAC_TOE}", 0.02, is_ceiling=True, metric="eval_loss_rate"),
    *(Goal(f"{recipe} {CARTPOLE}", 475) for recipe in ("apex", "r2d2", "impala")),
    Goal(f"sac_async {PENDULUM} frames=12000 model.hidden=[64,64]", -200),
    Goal(f"r2d2 {LONG_MEMORY}", 0.9),
    Goal(f"apex {LONG_MEMORY}", 0, is_ceiling=True),
    Goal("r2d2 preset=hanabi", 1.5),
    Goal(f"gail {CARTPOLE}", 90, metric="eval_normalized_score"),
    Goal(f"gail {PENDULUM}", 90, metric="eval_normalized_score"),
    # A tenth of what random choices lose. regret.py shows how it grows.
    Goal("bandit strategy=linucb", 2100, is_ceiling=True, metric="regret"),
    Goal("bandit", 2100, is_ceiling=True, metric="regret"),
    Goal("bandit env.id=quadratic", 3000, is_ceiling=True, metric="regret"),
    Goal(f"dreamer {PENDULUM}", -200),
]

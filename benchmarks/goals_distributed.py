"""The runs with actors for scores.py, and their goals."""

from goals import CARTPOLE, PENDULUM, Goal

_MEMORY_TASK = (
    "env.id=popgym:popgym-RepeatPreviousEasy-v0 frames=40000 gamma=0.5 updates_per_frame=0.125"
)

GOALS = [
    *(Goal(f"{recipe} {CARTPOLE}", 475) for recipe in ("apex", "r2d2", "impala")),
    Goal(f"sac_async {PENDULUM} frames=12000 model.hidden=[64,64]", -200),
    Goal(f"r2d2 {_MEMORY_TASK}", 0.9),
    Goal(f"apex {_MEMORY_TASK}", 0, is_ceiling=True),
    Goal("r2d2 preset=hanabi", 1.5),
]

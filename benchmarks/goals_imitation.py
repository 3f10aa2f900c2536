"""The learning goals of imitation and bandits."""

from goals import CARTPOLE, PENDULUM, Goal

GOALS = [
    Goal(f"gail {CARTPOLE}", 90, metric="eval_normalized_score"),
    Goal(f"gail {PENDULUM}", 90, metric="eval_normalized_score"),
    # A tenth of what random choices lose. regret.py shows how it grows.
    Goal("bandit strategy=linucb", 2100, is_ceiling=True, metric="regret"),
    Goal("bandit", 2100, is_ceiling=True, metric="regret"),
    Goal("bandit env.id=quadratic", 3000, is_ceiling=True, metric="regret"),
]

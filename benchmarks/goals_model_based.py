"""The model-based recipes' runs for scores.py, and their goals."""

from goals import PENDULUM, Goal

GOALS = [Goal(f"dreamer {PENDULUM}", -200)]

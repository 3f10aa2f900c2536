"""The built-in RLGym task, on RocketSim."""

from __future__ import annotations

from typing import Any

import numpy as np
from rlgym.api import RewardFunction, RLGym
from rlgym.rocket_league.action_parsers import LookupTableAction, RepeatAction
from rlgym.rocket_league.common_values import CAR_MAX_SPEED
from rlgym.rocket_league.done_conditions import GoalCondition, TimeoutCondition
from rlgym.rocket_league.obs_builders import DefaultObs
from rlgym.rocket_league.reward_functions import CombinedReward, TouchReward
from rlgym.rocket_league.sim import RocketSimEngine
from rlgym.rocket_league.state_mutators import FixedTeamSizeMutator, KickoffMutator, MutatorSequence

from torchrl_ext.errors import UsageError


def make_move_to_ball(
    team_size: int = 1,
    seconds: float | None = 10,
    tick_skip: int = 8,
    zero_padding: int | None = None,
    touch_reward: float = 1.0,
) -> RLGym:
    """From a kickoff until a goal or the time limit, each car is paid for approaching the ball."""
    if team_size not in range(1, 6):
        raise UsageError(f"env.kwargs.team_size must be 1 to 5, not {team_size}.")
    if not (isinstance(tick_skip, int) and tick_skip >= 1):
        raise UsageError(f"env.kwargs.tick_skip must be a whole number from 1, not {tick_skip}.")
    return RLGym(
        state_mutator=MutatorSequence(FixedTeamSizeMutator(team_size, team_size), KickoffMutator()),
        obs_builder=DefaultObs(zero_padding=zero_padding),
        action_parser=RepeatAction(LookupTableAction(), tick_skip),
        reward_fn=CombinedReward((SpeedTowardBall(), 1.0), (TouchReward(), touch_reward)),
        transition_engine=RocketSimEngine(),
        termination_cond=GoalCondition(),
        truncation_cond=None if seconds is None else TimeoutCondition(seconds),
    )


class SpeedTowardBall(RewardFunction):
    """As a share of a car's top speed. Driving away costs nothing."""

    def reset(self, *_: Any) -> None:
        pass

    def get_rewards(self, agents: list[Any], state: Any, *_: Any) -> dict[Any, float]:
        rewards = {}
        for agent in agents:
            car = state.cars[agent].physics
            to_ball = state.ball.position - car.position
            speed = float(car.linear_velocity @ to_ball) / max(np.sqrt(to_ball @ to_ball), 1e-6)
            rewards[agent] = max(speed, 0.0) / CAR_MAX_SPEED
        return rewards

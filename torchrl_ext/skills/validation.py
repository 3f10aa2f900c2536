"""Finding an agent's mistakes before any skill trains."""

from __future__ import annotations

import contextlib
import itertools
from typing import Any, NoReturn

import numpy as np
from omegaconf import DictConfig

from torchrl_ext.envs.players import RandomPlayer
from torchrl_ext.envs.scenarios import Scenarios
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import NonFiniteError, UsageError
from torchrl_ext.skills.agent import TASK, Agent, Wired
from torchrl_ext.skills.coach import Coach
from torchrl_ext.skills.composition import SkillGroup
from torchrl_ext.skills.courses import Course, scenario_of
from torchrl_ext.skills.learned import Learned
from torchrl_ext.skills.parts import blaming
from torchrl_ext.training import Run

STEPS = 8


def refuse_dropped_set_points(wired: Wired) -> None:
    """A learned skill always sees its set-points. A programmed one has to read them."""
    for group in wired.top.walk():
        pairs = itertools.pairwise(group.parts) if isinstance(group, SkillGroup) else ()
        for leader, follower in pairs:
            readers = (
                isinstance(s, Learned) or leader.name in s.sensors_read for s in follower.walk()
            )
            if not any(readers):
                raise UsageError(
                    f"In skill '{group.name}': {follower.name} never reads its set-point, the "
                    f"sensor '{leader.name}'."
                )


def refuse_non_finite(arrays: Arrays) -> None:
    for key, array in arrays.items():
        if not np.isfinite(array).all():
            raise NonFiniteError(f"The {'.'.join(key)} holds a NaN or an infinity.")


class _Built(Exception):  # noqa: N818
    pass


class _Rehearsal(Run):
    """Lets a recipe build its networks and losses, and stops it before it writes anything."""

    def rounds(self, *_: Any) -> NoReturn:
        raise _Built


def check_course(whole: DictConfig, agent: Agent, course: Course) -> None:
    """The recipe must fit the skill's spaces, and the teacher must work in each scenario."""
    cfg, skill = course.cfg, course.pupil
    with blaming(f"skill '{course.name}'"), contextlib.ExitStack() as cleanup:
        is_judged = skill.teacher.knows_success or type(skill.coach).success is not Coach.success
        if skill.lessons and cfg.env.curriculum.success == "reported" and not is_judged:
            raise UsageError(
                "Its lessons need a teacher with a goal or a success method, or else "
                "env.curriculum.success in its settings."
            )
        recipe = course.target.recipe_for(cfg)
        run: Any = _Rehearsal(cfg, cleanup)
        with contextlib.suppress(_Built):
            recipe.function(cfg, run)
        episodes, players = run.env.episodes, list(map(RandomPlayer, run.env.simulator.groups))
        for name in dict.fromkeys([*skill.lessons, *(skill.scenarios or [TASK])]):
            with blaming(f"skill '{course.name}', in the scenario '{name}'"):
                scenario = scenario_of(whole, agent, name)
                episodes.scenarios = Scenarios(cfg.env.num_envs, scenario)
                now = episodes.reset()
                for _ in range(STEPS):
                    actions = {k: a for player in players for k, a in player.act(now).items()}
                    after, now = episodes.step_and_reset(actions)
                    refuse_non_finite(after)

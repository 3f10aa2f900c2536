"""Agents composed of learned skills and programmed controllers. `docs/skills.md` explains them."""

from __future__ import annotations

from omegaconf import OmegaConf

from torchrl_ext.recipes import Target
from torchrl_ext.skills.agent import Agent
from torchrl_ext.skills.coach import Coach
from torchrl_ext.skills.composition import Selector, Sequence, SkillGroup
from torchrl_ext.skills.goals import (
    And,
    Approach,
    Avoid,
    Goal,
    Maintain,
    Maximize,
    Minimize,
    Or,
    Then,
)
from torchrl_ext.skills.learned import CoordinatedSet, Learned, Population
from torchrl_ext.skills.memory import Memory, Sensors
from torchrl_ext.skills.senses import Average, Change, Difference, Perceptor, Senses
from torchrl_ext.skills.skill import PID, Programmed, Skill
from torchrl_ext.skills.teacher import Teacher
from torchrl_ext.training.result import Result

__all__ = [
    "PID", "Agent", "And", "Approach", "Average", "Avoid", "Change", "Coach", "CoordinatedSet",
    "Difference", "Goal", "Learned", "Maintain", "Maximize", "Memory", "Minimize", "Or",
    "Perceptor", "Population", "Programmed", "Selector", "Senses", "Sensors", "Sequence", "Skill",
    "SkillGroup", "Teacher", "Then", "train",
]  # fmt: skip


def train(agent: Agent, *overrides: str) -> Result:
    """Run the `skills` recipe on an agent declared in Python: `train(agent, "env.id=reactor")`."""
    target = Target.of("skills", None)
    cfg = target.configure("agent=null", *overrides)
    cfg.agent = OmegaConf.merge(agent.config, cfg.agent)
    return target.start(cfg)

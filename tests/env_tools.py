"""Step envs and build policies without a run."""

import numpy as np
import torch

from torchrl_ext.config import compose
from torchrl_ext.envs import groups_of
from torchrl_ext.envs.check import random_actions
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.models import Policy, StochasticActor


def play(env, steps, stepper=None, seed=0):
    """`(before, after)` of each random step. A given stepper goes on from where it is."""
    if stepper is None:
        stepper = stepper_for(env)
        stepper.reset()
    generator, groups, played = np.random.default_rng(seed), groups_of(env), []
    for _ in range(steps):
        before = stepper.now
        actions = random_actions(groups, before, generator)
        played.append((before, stepper.step_and_reset(actions)[0]))
    return played


def policy_for(env, *overrides):
    torch.manual_seed(0)
    model = compose("ppo", "model.hidden=[8]", *overrides).model
    return Policy([StochasticActor(group, model) for group in groups_of(env)])


def transforms(*entries):
    """The override for entries such as `"StepCounter,max_steps:3"`."""
    return "env.transforms=[" + ",".join(f"{{_target_:{entry}}}" for entry in entries) + "]"

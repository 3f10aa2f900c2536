"""An episode's return, over arbitrary lengths, rewards and limits."""

import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from probes import Const
from run_probes import in_turn

import torchrl_ext as tx
from torchrl_ext.envs import make_env
from torchrl_ext.envs.episodes import DONE, LENGTH, TERMINATED

STEPS = 12


class Paying(Const):
    """Each episode pays `rewards` in turn, and terminates after the last."""

    def __init__(self, rewards):
        super().__init__(length=len(rewards), ending="terminated")
        self.rewards = rewards

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.rewards[self.t - 1], *rest


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=6), min_size=1, max_size=4),
    st.none() | st.integers(1, 6),
    st.booleans(),
)
def test_a_return_is_the_sum_of_its_own_episodes_raw_rewards(payments, limit, clips):
    tx.register_env("paying")(in_turn(*(lambda own=own: Paying(own) for own in payments)))
    env = make_env("paying", num_envs=len(payments), max_steps=limit, clip_rewards=clips)
    env.episodes.reset()
    actions = {("action",): np.zeros(len(payments), np.int64)}
    steps = [env.episodes.step_and_reset(actions)[0] for _ in range(STEPS)]
    for copy, own in enumerate(payments):
        paid = own[:limit]
        ends = [step for step in steps if step[DONE][copy]]
        found = [
            [end[key][copy, 0] for key in (("episode_return",), LENGTH, TERMINATED)] for end in ends
        ]
        assert found == [[sum(paid), len(paid), paid == own]] * (STEPS // len(paid))
        seen = itertools.cycle(np.sign(paid) if clips else paid)
        assert all(step["reward",][copy, 0] == next(seen) for step in steps)

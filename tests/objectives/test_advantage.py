import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.objectives.value.functional import generalized_advantage_estimate

from torchrl_ext.config import compose
from torchrl_ext.envs import Group
from torchrl_ext.models import ValueCritic
from torchrl_ext.objectives import Advantage

MODEL = compose("ppo", "model.hidden=[]").model


def advantage_of_observed_values(gamma, lmbda, **options):
    critic = ValueCritic(Group(spaces.Box(0, 100, (1,)), spaces.Discrete(2)), MODEL)
    torch.nn.init.ones_(critic.network.trunks[0].head.weight)
    return Advantage(critic, gamma, lmbda, **options)


def view_of(value, next_value, reward, done, terminated):
    value, next_value, reward, done, terminated = (
        torch.atleast_2d(torch.as_tensor(column)).unsqueeze(-1)
        for column in (value, next_value, reward, done, terminated)
    )
    following = {
        "observation": next_value,
        "reward": reward,
        "done": done,
        "terminated": terminated,
    }
    view = {"observation": value, "is_init": done.roll(1, 1), "next": following}
    return TensorDict(view, value.shape[:2])


def test_the_next_episodes_value_does_not_leak_over_a_truncation():
    values = [1.0, 1, 100, 100]
    view = view_of(values, values, [0.0] * 4, [False, True, False, False], [False] * 4)
    assert advantage_of_observed_values(1, 1)(view)["advantage"].flatten().tolist() == [0] * 4


def test_values_worked_by_hand():
    # The errors are 1 + 0.5 * 4 - 2 = 1 and 3 - 4 = -1.
    view = view_of([2.0, 4], [4.0, 8], [1.0, 3], [False, True], [False, True])
    result = advantage_of_observed_values(0.5, 0.5)(view)
    assert result["advantage"].flatten().tolist() == [0.75, -1]
    assert result["value_target"].flatten().tolist() == [2.75, 3]


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(st.integers(1, 3), st.integers(1, 70), st.floats(0, 1), st.floats(0, 1))
def test_equals_torchrls_estimate(copies, steps, gamma, lmbda):
    torch.manual_seed(steps)
    numbers, chance = torch.randn(3, copies, steps), torch.rand(copies, steps)
    flags = (chance < 0.2, chance < 0.1)
    expected, _ = generalized_advantage_estimate(
        gamma, lmbda, *(column.unsqueeze(-1) for column in (*numbers, *flags))
    )
    found = advantage_of_observed_values(gamma, lmbda)(view_of(*numbers, *flags))["advantage"]
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_rewards_are_scaled_by_the_deviation_of_returns_that_span_rollouts():
    view = view_of([0.0] * 4, [0.0] * 4, [4.0] * 4, [False, False, True, False], [False] * 4)
    advantage = advantage_of_observed_values(0.5, 0, normalize_returns=True)
    advantage(view[:, :2])
    last = advantage(view[:, 2:])["advantage"]
    # The discounted returns so far are 4, 6, 7 and 4, whose variance is 27 / 16.
    assert last.flatten().tolist() == pytest.approx([4 / (27 / 16) ** 0.5] * 2)

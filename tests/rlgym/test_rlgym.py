"""Run by `make test-rlgym`."""

import random

import numpy as np
import pytest
from env_tools import play
from gymnasium.spaces import Box, Discrete, MultiDiscrete

import torchrl_ext as tx
from torchrl_ext.envs import groups_of, make_env
from torchrl_ext.envs.check import check_env
from torchrl_ext.envs.steppers import stepper_for

pytest.importorskip("RocketSim", reason="needs the rlgym extra")
from torchrl_ext.envs.rocket_league import make_move_to_ball

TASK = {"suite": "rlgym", "id": "move_to_ball"}


def altered(change, **settings):
    @tx.register_env("altered")
    def make():
        env = make_move_to_ball(zero_padding=2)
        change(env)
        return env

    return make_env("altered", **settings)


def test_both_cars_form_one_group_and_time_truncates():
    env = make_env(TASK, kwargs={"seconds": 1})
    (group,) = groups_of(env)
    assert (group.name, group.agents) == ("agents", ("blue-0", "orange-0"))
    assert (group.observation_space.shape, group.action_space) == ((92,), Discrete(90))
    steps = [after for _, after in play(env, 15)]  # 120 ticks a second, 8 a step
    assert [after["truncated",].item() for after in steps] == [False] * 14 + [True]
    assert steps[-1]["agents", "agent_done"].all()
    assert not steps[-1]["agents", "agent_terminated"].any()
    assert check_env(TASK, 200).problems == {}


def test_the_reward_is_the_share_of_top_speed_toward_the_ball():
    env = make_move_to_ball()
    env.reset()
    for car, speed in zip(env.state.cars.values(), (1150, -1150), strict=True):
        car.physics.position = env.state.ball.position - np.float32([300, 400, 0])
        car.physics.linear_velocity = np.float32([speed, 0, 0])
    rewards = env.reward_fn.get_rewards(env.agents, env.state, {}, {}, {})
    assert rewards == pytest.approx({"blue-0": 0.3, "orange-0": 0})


def test_a_seed_fixes_the_kickoffs_whatever_the_global_generator_does():
    def run(seed, noise, **changes):
        random.seed(noise)
        state = random.getstate()
        env = make_env(TASK, seed, num_envs=2, max_steps=3, **changes)
        steps = play(env, 20)
        env.close()
        assert random.getstate() == state
        return np.stack([after["agents", "observation"] for _, after in steps])

    first = run(0, 1)
    np.testing.assert_array_equal(run(0, 2), first)
    np.testing.assert_array_equal(run(0, 3, workers=2), first)
    assert not np.array_equal(run(1, 1), first)
    assert not np.array_equal(first[:, 0], first[:, 1])


def test_one_car_s_termination_truncates_the_other():
    def end_blue(env):
        env.termination_cond.is_done = lambda agents, *_: {a: a == "blue-0" for a in agents}

    ((_, after),) = play(altered(end_blue), 1)
    assert after["agents", "agent_done"].all()
    assert after["agents", "agent_terminated"].ravel().tolist() == [True, False]


def test_teams_whose_sizes_are_drawn_at_each_reset():
    def vary(env):
        teams = env.state_mutator.mutators[0]

        def apply(state, shared):
            teams.blue_size = teams.orange_size = random.choice([1, 2])
            type(teams).apply(teams, state, shared)

        teams.apply = apply

    env = altered(vary, max_steps=1, groups={"blue": ["blue-*"], "orange": ["orange-*"]})
    assert {before["blue", "active"].sum() for before, _ in play(env, 12)} == {1, 2}
    assert stepper_for(env).state_dict() is None


@pytest.mark.parametrize(
    ("declared", "space"),
    [
        (("multi-discrete", [3, 2]), MultiDiscrete([3, 2])),
        (("continuous", 8), Box(-1, 1, (8,))),
        (90, Discrete(90)),
        (("multi-discrete", 8), None),
    ],
)
def test_action_spaces(declared, space):
    def declare(env):
        env.action_parser.get_action_space = lambda agent: declared

    if space is None:
        with pytest.raises(tx.UsageError, match="action parser's space"):
            altered(declare)
    else:
        assert groups_of(altered(declare))[0].action_space == space


def test_a_loaded_agent_drives_the_env_itself(train):
    sizes = ("env.num_envs=2", "env.max_steps=4", "frames=8", "rollout_steps=4", "batch_size=8")
    agent = tx.load(train("ppo", "env=rlgym", "preset=rlgym", *sizes).dir)
    env = make_move_to_ball()
    actions = agent.act(env.reset())
    assert {name: action.shape for name, action in actions.items()} == dict.fromkeys(
        env.agents, (1,)
    )
    env.step(actions)

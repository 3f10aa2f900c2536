from types import SimpleNamespace

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from model_probes import TINY
from run_tools import PPO
from torchrl.envs import PendulumEnv, SerialEnv

import torchrl_ext as tx
from torchrl_ext import planning
from torchrl_ext.planning import CEM, MPPI

METHODS = pytest.mark.parametrize("kind", [CEM, MPPI])
LINE = SimpleNamespace(observation_space=Box(-9, 9, (1,)), action_space=Box(-1, 1, (1,)))
ZERO = np.zeros(1, np.float32)


def stay(observation, action):
    return observation


def move(observation, action):
    return observation + action


@METHODS
@pytest.mark.parametrize(("offset", "scale"), [(-1000, 1), (1000, 1), (0, 1e-4)])
def test_it_finds_the_best_action_whatever_its_bounds_and_the_rewards_scale(kind, offset, scale):
    env = SimpleNamespace(observation_space=Dict(goal=Box(0, 99, (2, 1))))
    env.action_space = Box(50, 90, (2, 1))

    def reward(observation, action):
        return offset - scale * (action - observation["goal"]).square().sum((1, 2))

    planner = planning.with_model(env, stay, reward, kind(horizon=1))
    action = planner.act({"goal": np.float32([[55], [99]])})
    assert env.action_space.contains(action)
    assert action.ravel() == pytest.approx([55, 90], abs=0.3)


@METHODS
@pytest.mark.parametrize("gamma", [0.5, 1])
def test_it_weighs_a_cost_now_against_a_discounted_gain(kind, gamma):
    """The first action scores −a² + γa, which peaks at γ / 2."""
    method = kind(horizon=2, gamma=gamma, iterations=8)
    planner = planning.with_model(LINE, move, lambda x, a: x - a**2, method)
    assert planner.act(ZERO) == pytest.approx([gamma / 2], abs=0.02)


@METHODS
def test_it_keeps_clear_of_an_ending_and_of_a_nan(kind):
    method = kind(horizon=2, iterations=8)
    ending = planning.with_model(LINE, move, lambda x, a: 5 + x - a**2, method, lambda x: x > 0.2)
    undefined = planning.with_model(LINE, stay, lambda x, a: a + 0 * (0.2 - a).sqrt(), method)
    for planner in (ending, undefined):
        assert 0.15 < planner.act(ZERO)[0] <= 0.2


def test_an_episode_repeats_and_leaves_the_callers_generator_alone():
    planner = planning.with_model(LINE, move, lambda x, a: -(x**2), CEM(horizon=2))
    state, first = torch.get_rng_state(), planner.act(ZERO)
    assert planner.act(ZERO) != first
    planner.reset()
    assert planner.act(ZERO) == first
    assert torch.equal(state, torch.get_rng_state())


@METHODS
def test_it_swings_up_a_stateless_torchrl_env(kind):
    env = PendulumEnv()
    planner = planning.with_env(env, kind(horizon=15, iterations=2))
    state = env.reset(env.gen_params(batch_size=[2]))
    state.update({"th": torch.tensor([3.0, -2.0]), "thdot": torch.zeros(2)})
    for _ in range(70):
        state = env.step_mdp(env.step(planner.act(state)))
    assert state["th"].abs().max() < 0.3


def test_it_plans_in_a_learned_model_without_the_actor(train, monkeypatch):
    run = train(*TINY, "env.id=model_probes:Lean", "frames=400", "actor_lr=0").dir
    assert tx.load(run).act(np.float32([1])) == pytest.approx([0], abs=0.1)
    for planner in (planning.load(run, CEM(1)), planning.load(run, MPPI(1), critic=False)):
        actions = [planner.act(np.float32([sign]))[0] for sign in (-1, 1)]
        assert actions == pytest.approx([-1, 1], abs=0.2)

    discounts = []  # Unless told, it discounts as the run's critic did.
    monkeypatch.setattr(CEM, "search", lambda method, *_: discounts.append(method.gamma))
    for method in (None, MPPI(gamma=0.9)):
        planning.load(run, method)
    assert discounts == [0.5, 0.9]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CEM(elites=1), "elites must be a whole number of at least 2"),
        (lambda: CEM(candidates=10), "elites=20 is more than candidates=10"),
        (lambda: MPPI(temperature=0), "temperature must be a number above 0"),
        (lambda: planning.with_env(SerialEnv(2, PendulumEnv)), "stateless"),
        (lambda: planning.with_model(LINE, stay, lambda x, a: a.sum()).act(ZERO), "each of 200"),
        (lambda: planning.with_model(LINE, lambda x, a: x[:, 0], stay).act(ZERO), "dynamics must"),
        (
            lambda: planning.with_model(
                SimpleNamespace(**vars(LINE) | {"action_space": Discrete(2)}), stay, stay
            ),
            "bounded continuous actions",
        ),
        (lambda: planning.load(tx.train(*PPO, "frames=32").dir), "holds no world model"),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises(tx.UsageError, match=message):
        make()

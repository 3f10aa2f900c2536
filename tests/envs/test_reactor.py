import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp

import torchrl_ext as tx
from torchrl_ext.envs import make_env
from torchrl_ext.envs.check import check_env
from torchrl_ext.envs.reactor import integrate


def solved(temperature, concentration, coolant):
    def slope(_, state):
        t, ca = state
        rate = 34_930_800 * np.exp(-11_843 / (1.98588 * t)) * ca
        return 298.2 - t + 5_960 / 500 * rate - 150 / 500 * (t - coolant), 10 - ca - rate

    start = (temperature, concentration)
    return solve_ivp(slope, (0, 0.5), start, "LSODA", rtol=1e-10, atol=1e-10).y[:, -1]


def run(changes, **scenario):
    episodes = make_env("reactor", scenario={"noise": 0, **scenario}).episodes
    steps = [episodes.reset()]
    steps += [episodes.step({("action",): np.float32([[change]])}) for change in changes]
    return np.concatenate([step["observation",] for step in steps]), steps[1:]


def test_a_step_agrees_with_scipy_from_cold_to_runaway():
    random = np.random.default_rng(0)
    concentration, coolant = random.uniform(0.5, 9, 60), random.uniform(273, 322, 60)
    temperature = random.uniform(385, 425, 60) - 5_960 / 500 * concentration
    ours = integrate(torch.tensor(np.stack([temperature, concentration])), torch.tensor(coolant))
    theirs = np.array(list(map(solved, temperature, concentration, coolant))).T
    assert theirs[0].max() > 400
    assert ours[0].numpy() == pytest.approx(theirs[0], abs=0.02)
    assert ours[1].numpy() == pytest.approx(theirs[1], abs=0.002)


@pytest.mark.parametrize("temperature", [350, 380, 399, 450])
def test_a_hot_start_with_a_full_tank_agrees_with_scipy(temperature):
    t, _, ca, _, _ = run([0], T=temperature)[0][1]
    assert (t, ca) == pytest.approx(solved(temperature, 8.5698, 292), abs=0.02)


def test_an_episode_agrees_with_scipy_and_actions_are_a_step_late():
    changes = [4, 10, 25, *[0] * 7, -10, -3, *[0] * 78]
    observed, steps = run(changes)
    state, coolant = (311.2639, 8.5698), 292
    for change, (t, tc, ca, _, _) in zip(changes, observed[1:], strict=True):
        state, coolant = solved(*state, coolant), coolant + min(change, 10)
        assert (t, ca, tc) == pytest.approx((*state, coolant), abs=0.02)
    assert observed[[22, 48, 74], 3] == pytest.approx([8.57, 5.285, 2])
    assert [bool(step["truncated",][0, 0]) for step in steps] == [False] * 89 + [True]
    assert steps[0]["reward",][0, 0] == pytest.approx(-((observed[1, 2] - 8.57) ** 2), rel=1e-3)


def test_the_hot_state_is_steady_and_a_runaway_costs_ten():
    assert run([0] * 5, signal="hot")[0][-1] == pytest.approx([373.13, 305.04, 2, 2, 373.13], 1e-3)
    observed, steps = run([0], T=370, Ca=5, Tc=322)
    assert (observed[1, 0] > 400, steps[0]["reward",], steps[0]["done",]) == (True, -10, False)


def test_it_passes_the_check_and_names_a_wrong_variable():
    assert not check_env({"id": "reactor", "num_envs": 3}, steps=100).problems
    with pytest.raises(tx.UsageError, match="Did you mean 'transition'"):
        run([], signal="transit")

import numpy as np
import pytest
import torch
from env_tools import play
from torchrl.envs import check_env_specs
from vmas.scenarios.mpe.simple_spread import Scenario as Spread

import torchrl_ext as tx
from torchrl_ext.envs import groups_of, make_env
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.envs.vmas import SCENARIOS, vmas
from torchrl_ext.training import checkpoints

FEW = ["balance", "buzz_wire", "simple_tag", "simple_reference"]
EVERY = [*FEW, *(pytest.param(s, marks=pytest.mark.slow) for s in SCENARIOS if s not in FEW)]


def make(name, seed=0, **changes):
    return make_env({"suite": "vmas", "id": name, "num_envs": 2}, seed, **changes)


def started(name, seed=0, **changes):
    env = make(name, seed, **changes)
    stepper = stepper_for(env)
    stepper.reset()
    play(env, 3, stepper)
    return env, stepper


@pytest.mark.parametrize("continuous", [True, False])
@pytest.mark.parametrize("name", EVERY)
def test_data_fits_the_specs(name, continuous):
    env = make(name, kwargs={"continuous_actions": continuous}, max_steps=2)
    check_env_specs(env, break_when_any_done=False)
    assert sum(len(group.agents) for group in groups_of(env)) == env.simulator.env.n_agents


@pytest.mark.parametrize("limit", [{"max_steps": 5}, {"kwargs": {"max_steps": 5}}])
def test_a_time_limit_is_a_truncation(limit):
    steps = play(make("simple_spread", **limit), 10)
    assert [after["truncated",].all() for _, after in steps] == 2 * [*[False] * 4, True]
    assert not any(after["terminated",].any() for _, after in steps)


def test_each_env_has_a_random_state_of_its_own():
    alone = play(make("balance", max_steps=2), 5)
    env, state = make("balance", max_steps=2), torch.get_rng_state()
    other = play(make("balance", 1, max_steps=2), 5)
    np.testing.assert_equal(play(env, 5), alone)
    assert torch.equal(state, torch.get_rng_state())
    assert not np.array_equal(*(s[0][0]["agents", "observation"] for s in (alone, other)))


def test_unlike_agents_form_groups_and_a_loaded_agent_steps_vmas(train):
    groups = groups_of(make("simple_tag"))
    assert [(g.name, len(g.agents)) for g in groups] == [("adversary", 3), ("agent", 1)]
    sizes = ("env.num_envs=2", "env.max_steps=4", "frames=8", "rollout_steps=4", "batch_size=8")
    agent = tx.load(train("ppo", "env=vmas", "env.id=simple_tag", "epochs=1", *sizes).dir)
    by_name, listed = (vmas.make_env("simple_tag", 5, dict_spaces=named) for named in (True, False))
    actions = agent.act(by_name.reset(seed=0))
    by_name.step(actions)
    torch.testing.assert_close(list(actions.values()), agent.act(listed.reset(seed=0)))


class PaysIndex(Spread):
    def reward(self, agent):
        return torch.full((self.world.batch_dim,), float(self.world.agents.index(agent)))


def test_a_scenario_class_of_the_user_s():
    tx.register_env("pays-index")(PaysIndex)
    ((_, after),) = play(make("pays-index", kwargs={"n_agents": 4}), 1)
    assert after["agents", "reward"][..., 0].tolist() == 2 * [[0, 1, 2, 3]]


class SharedWind(Spread):
    """Each full reset may redraw a number that all copies share."""

    redraws = False

    def reset_world_at(self, env_index=None):
        super().reset_world_at(env_index)
        if env_index is None:
            self.wind = torch.rand(()).item() if SharedWind.redraws else 0.0


def test_a_merged_reset_never_changes_what_the_copies_share(monkeypatch):
    tx.register_env("shared-wind")(SharedWind)
    env, stepper = started("shared-wind", num_envs=16)
    monkeypatch.setattr(SharedWind, "redraws", True)
    world = env.simulator.env.world
    before = world.agents[0].state.pos.clone()
    stepper.reset(np.arange(8))
    assert env.simulator.env.scenario.wind == 0
    assert (world.agents[0].state.pos == before).all(1).tolist() == 8 * [False] + 8 * [True]


def test_a_dialect_with_some_groups_ignores_the_other_agents():
    whole = make("simple_tag").simulator.dialect
    dialect = type(whole)(whole.groups[1:], **whole.options)
    assert list(dialect.read([None, None, None, torch.zeros(1, 14)])) == [("agent", "observation")]
    actions = {("agent", "action"): np.ones((1, 1, 2))}
    assert [action is None for action in dialect.write(actions, [])] == [True, True, True, False]
    assert list(dialect.write(actions, {})) == ["agent_0"]


def test_mistakes_are_named():
    with pytest.raises(tx.UsageError, match="Did you mean 'balance'"):
        make("balanse")
    with pytest.raises(tx.UsageError, match="n_agent"):
        make("balance", kwargs={"n_agent": 4})


@pytest.mark.parametrize("name", EVERY)
def test_resetting_some_copies_leaves_the_others_as_they_were(name):
    if name == "het_mass":
        pytest.skip("Its copies share their masses, which every reset draws again.")
    chosen = np.arange(0, 17, 3)
    others = np.setdiff1d(np.arange(17), chosen)
    outcomes = {}
    for way in ("not at all", "merged", "one by one"):
        env, stepper = started(name, num_envs=17)
        env.simulator._merges &= way == "merged"
        if way != "not at all":
            before = env.simulator._state.snapshot()
            assert stepper.reset(chosen)["is_init",][chosen].all()
            for path, value in env.simulator._state.read().items():
                if torch.is_tensor(value) and value.shape[:1] == (17,):
                    np.testing.assert_array_equal(value[others], before[path][others], str(path))
        env.simulator.seed(1)  # Noisy scenarios then draw the same numbers each time.
        ((_, after),) = play(env, 1, stepper)
        outcomes[way] = {key: array[others] for key, array in after.items()}
    if name != "football":  # How many numbers its scripted players draw depends on all copies.
        np.testing.assert_equal(outcomes["merged"], outcomes["not at all"])
        np.testing.assert_equal(outcomes["one by one"], outcomes["not at all"])


def test_a_merged_reset_starts_consistent_episodes():
    env, stepper = started("balance", num_envs=16)
    assert env.simulator._merges
    key, before = ("agents", "observation"), stepper.now
    now = stepper.reset(np.arange(8))
    assert (now[key][:8] != before[key][:8]).any((1, 2)).all()
    assert not now[key][:8, :, 2:4].any()  # at rest
    scenario = env.simulator.env.scenario
    distance = (scenario.package.state.pos - scenario.package.goal.state.pos).norm(dim=1)
    torch.testing.assert_close(scenario.global_shaping, distance * scenario.shaping_factor)


@pytest.mark.parametrize("name", EVERY)
def test_a_restored_env_goes_on_exactly(name, tmp_path):
    (env, stepper), other = started(name, max_steps=5), make(name, 1, max_steps=5)
    if (state := stepper.state_dict()) is None:
        assert name not in FEW
        return
    checkpoints.write(tmp_path / "env.pt", {"env": state})
    restored = stepper_for(other)
    restored.reset()
    restored.load_state_dict(checkpoints.read(tmp_path / "env.pt")["env"])
    np.testing.assert_equal(play(other, 4, restored), play(env, 4, stepper))

import importlib
from fractions import Fraction

import numpy as np
import pettingzoo
import pytest
from env_tools import play, transforms
from game_probes import Comings, Turns
from torchrl.envs import check_env_specs

import torchrl_ext as tx
from torchrl_ext.envs import groups_of, make_env
from torchrl_ext.envs.check import check_env, random_actions
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.listing import describe
from torchrl_ext.training import checkpoints

SPREAD, TAG, TICTACTOE = "mpe2.simple_spread_v4", "mpe2.simple_tag_v4", "classic/tictactoe-v3"
MPE = [name for name in describe("pettingzoo", None, []).split() if name.startswith("mpe/")]


def make(name, seed=0, **changes):
    if not isinstance(name, str):
        tx.register_env("game")(name)
        name = "game"
    return make_env({"suite": "pettingzoo", "id": name}, seed, **changes)


def column(steps, *key):
    return [after[key][0].squeeze().tolist() for _, after in steps]


def test_agents_that_die_appear_and_are_truncated():
    steps = play(make(Comings, num_envs=2, state=True), 6)
    active = [[1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 1, 1], [0, 0, 0], [1, 1, 0]]
    assert column(steps, "agents", "active") == active
    none = [0, 0, 0]
    assert column(steps, "agents", "agent_done") == [none, [1, 0, 0], none, none, [0, 1, 1], none]
    assert column(steps, "agents", "agent_terminated") == [none, [1, 0, 0], *4 * [none]]
    assert column(steps, "agents", "episode_return")[4] == [2, 5, 2]
    seen = column(steps, "agents", "observation")
    assert seen[1:3] == [[[3, 1], [3, 2], [0, 0]], [[0, 0], [4, 2], [4, 3]]]
    assert column(steps, "truncated") == [0, 0, 0, 0, 1, 0]
    assert not any(column(steps, "terminated"))
    assert column(steps, "state") == [10, 20, 30, 40, 50, 10]


def test_turns_report_every_reward_and_each_last_observation():
    steps = play(make(Turns, state=True), 4)
    assert steps[0][0]["agents", "active"].ravel().tolist() == [1, 0, 0]
    assert column(steps, "agents", "active") == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert column(steps, "agents", "reward") == [[1, 1, 1.5], [2, 2, 2], [3, 103, 3], [0, 4, 4]]
    assert column(steps, "agents", "agent_done")[2:] == [[1, 0, 0], [0, 1, 1]]
    assert column(steps, "agents", "agent_terminated")[2:] == [[1, 0, 0], [0, 1, 0]]
    assert column(steps, "agents", "observation")[2] == [[4, 1], [0, 0], [4, 3]]
    assert column(steps, "agents", "state") == [[10, 0, 0], [0, 20, 0], [30, 0, 30], [0, 40, 40]]
    assert (column(steps, "truncated"), column(steps, "terminated")) == ([0, 0, 0, 1], [0] * 4)


def test_masks_from_the_info_and_agents_that_are_numbers():
    steps = play(make(lambda: Comings((7, 8, 9), masked=True)), 2)
    assert column(steps, "agents", "action_mask")[0] == [[0, 1, 0], [0, 1, 0], [1, 1, 1]]


def test_the_state_is_read_only_if_asked_for_and_there():
    class Secret(Comings):
        def state(self):
            raise AssertionError

    for env in (make(Secret), make(TICTACTOE, state=True), make("classic/rps", state=True)):
        play(env, 2)
        assert groups_of(env)[0].state_space is None


@pytest.mark.slow  # Box2D is built from source.
def test_no_state_is_read_once_all_have_terminated():
    steps = play(make("sisl/multiwalker", state=True), 150)  # Its state() fails after a fall.
    last = next(after for _, after in steps if after["terminated",].item())
    assert not last["state",].any()


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize("name", MPE)
def test_mpe_tasks_equal_the_plain_env(name, continuous):
    kwargs = {"continuous_actions": continuous, "max_cycles": 4}
    env, plain = make(name, kwargs=kwargs, state=True), pettingzoo.make("parallel", name, **kwargs)
    stepper, groups, generator = stepper_for(env), groups_of(env), np.random.default_rng(0)
    stepper.reset()
    observations, _ = plain.reset(seed=env.simulator.seed_of(0, 0))
    for _ in range(9):
        np.testing.assert_array_equal(stepper.now["state",][0], plain.state())
        actions = random_actions(groups, stepper.now, generator)
        own = env.simulator.dialect.write(actions, observations)
        observations, rewards, _, truncations, _ = plain.step(own)
        after, _ = stepper.step_and_reset(actions)
        for group in groups:
            for key, values in (("observation", observations), ("reward", rewards)):
                expected = np.float32([values[agent] for agent in group.agents])
                np.testing.assert_array_equal(after[group.key(key)].ravel(), expected.ravel())
        assert after["truncated",].item() == all(truncations.values())
        if not plain.agents:
            observations, _ = plain.reset()


def test_tic_tac_toe_won_on_the_top_row():
    env = make("pettingzoo.classic.tictactoe_v3")
    ((group,), stepper) = groups_of(env), stepper_for(env)
    assert (group.observation_space.shape, group.masked, group.takes_turns) == ((3, 3, 2), 1, 1)
    stepper.reset()
    for square in (0, 3, 1, 4, 2):
        before = stepper.now
        after, now = stepper.step_and_reset({("agents", "action"): np.full((1, 2), square)})
    assert before["agents", "action_mask"][0].tolist() == [[0, 0, 1, 0, 0, 1, 1, 1, 1], [1] * 9]
    assert after["agents", "reward"].ravel().tolist() == [1, -1]
    assert after["agents", "observation"][0, 1, 0].tolist() == 3 * [[0, 1]]
    assert after["agents", "agent_terminated"].all()
    assert after["agents", "action_mask"].any(-1).all()
    assert after["terminated",].item()
    assert now["agents", "active"].ravel().tolist() == [1, 0]


@pytest.mark.parametrize("name", [TAG, TICTACTOE, Turns, Comings])
def test_data_fits_the_specs_and_the_check_passes(name):
    env = make(name, num_envs=2, state=True)
    if not groups_of(env)[0].masked and isinstance(name, str):
        check_env_specs(env, break_when_any_done=False)
    config = {"suite": "pettingzoo", "id": name if isinstance(name, str) else "game", "state": True}
    assert check_env(config, 60).problems == {}


def test_a_module_works_under_any_suite_and_max_steps_replaces_its_limit():
    steps = play(make_env(SPREAD, max_steps=30), 30)
    assert column(steps, "truncated") == [0] * 29 + [1]
    assert steps[-1][1]["agents", "agent_done"].all()


def test_a_seed_fixes_the_run_with_any_number_of_workers():
    here, other = (play(make(SPREAD, seed, num_envs=2, state=True), 27) for seed in (0, 1))
    apart = make(SPREAD, num_envs=2, state=True, workers=2)
    np.testing.assert_equal(play(apart, 27), here)
    apart.close()
    assert len({steps[0][0]["state",][i, 2] for steps in (here, other) for i in (0, 1)}) == 4


@pytest.mark.parametrize(
    "name", [TAG, "mpe/simple_adversary", "mpe/simple_reference", TICTACTOE, Turns, Comings]
)
def test_a_restored_env_goes_on_exactly(name, tmp_path):
    env, other = (make(name, seed, num_envs=2, state=True) for seed in (0, 1))
    stepper, restored = stepper_for(env), stepper_for(other)
    stepper.reset()
    play(env, 3, stepper)
    checkpoints.write(tmp_path / "env.pt", {"env": stepper.state_dict()})
    restored.load_state_dict(checkpoints.read(tmp_path / "env.pt")["env"])
    np.testing.assert_equal(play(other, 26, restored), play(env, 26, stepper))


@pytest.mark.parametrize("held", [iter([1]), Fraction(1, 2), Turns, np.zeros(1 << 20)])
def test_an_env_that_holds_more_than_plain_data_is_not_saved(held):
    env = make(Comings)
    env.reset()
    env.simulator.games[0].env.held = [held]
    assert env.simulator.state_dict() is None


def test_default_and_chosen_groups():
    def members(name, **changes):
        return {group.name: len(group.agents) for group in groups_of(make(name, **changes))}

    assert members(TAG) == {"adversary": 3, "agent": 1}
    assert "collector_group" in members("mpe/collect_treasure")
    chosen = {"prey": ["agent_0"], "lead": ["adversary_0"], "pack": ["adversary_[12]"]}
    assert members(TAG, groups=chosen) == {"prey": 1, "lead": 1, "pack": 2}
    assert members("simple_tag", suite="vmas", groups=chosen) == {"prey": 1, "lead": 1, "pack": 2}


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        (TAG, {"groups": {"a": ["agnet_0"]}}, "Did you mean 'agent_0'"),
        (TAG, {"groups": {"a": ["adv*"]}}, "agent_0 in no group"),
        (TAG, {"groups": {"a": ["*"], "b": ["agent_0"]}}, "agent_0 in both a and b"),
        (TAG, {"groups": {"a": ["*"]}}, "unlike agents: the observation space of adversary_0"),
        (SPREAD, {"groups": {"done": ["*"]}}, "cannot name a group 'done'"),
        ("CartPole-v1", {"suite": "gym", "groups": {"a": ["*"]}}, "has a single agent"),
        (SPREAD, {"kwargs": {"max_cycle": 3}}, "Did you mean 'max_cycles'"),
        ("mpe2.simple_spread_v3", {}, "Did you mean 'mpe2.simple_spread_v4'"),
        ("classic/tictactoe-v1", {}, "Did you mean 'classic/tictactoe-v3'"),
        ("pettingzoo.mpe.simple_v3", {}, "mpe2.simple_v3"),
        ("game_probes.Turns", {}, "game_probes:Turns"),
        ("game_probes", {}, "has no parallel_env or env"),
    ],
)
def test_mistakes_are_named(name, changes, message):
    with pytest.raises(tx.UsageError, match=message):
        make(name, **changes)


def test_a_missing_package_is_named():
    if importlib.util.find_spec("chess"):
        pytest.skip("chess is installed")
    with pytest.raises(tx.UsageError, match=r"needs chess.*pettingzoo\[classic\]"):
        make("classic/chess-v6")


def spoiled(position, change):
    class Spoiled(Comings):
        def step(self, actions):
            result = list(super().step(actions))
            result[position] = change(result[position])
            return tuple(result)

    return Spoiled


def altered(base, **methods):
    return type("Altered", (base,), methods)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (spoiled(0, lambda seen: {}), "no observation to a_0"),
        (spoiled(0, lambda seen: dict.fromkeys(seen, np.ones(3))), r"has shape \(3,\)"),
        (spoiled(1, lambda paid: 1.0), "five dicts by agent"),
        (spoiled(1, lambda paid: {}), "no reward to a_0"),
        (spoiled(1, lambda paid: dict.fromkeys(paid, (1, 2))), "must be one number"),
        (spoiled(2, lambda ended: {}), "a_0 left the env's agents without"),
        (spoiled(4, lambda infos: {"a_0": {"action_mask": [1, 1, 1]}}), "but not reset"),
        (altered(Comings, step=lambda self, actions: actions["a_2"]), "'a_2', which is absent"),
        (altered(Comings, reset=lambda self: None), "seed=None"),
        (altered(Comings, action_space=None), r"action_space\(agent\)"),
        (altered(Turns, _was_dead_step=lambda self, action: None), "_was_dead_step"),
    ],
)
def test_a_faulty_env_is_told_its_fault(kind, message):
    with pytest.raises(tx.UsageError, match=message):
        play(make(kind), 5)


TINY = ("env.num_envs=2", "frames=16", "rollout_steps=8", "batch_size=8", "epochs=1")


def test_a_loaded_agent_plays_legal_tic_tac_toe(train):
    agent = tx.load(train("ppo", "env=pettingzoo", f"env.id={TICTACTOE}", *TINY).dir)
    env = pettingzoo.make("aec", TICTACTOE)
    env.reset()
    while not any(env.terminations.values()):
        mover = env.agent_selection
        seen = env.observe(mover)
        ((name, action),) = agent.act({mover: seen}).items()
        assert (name, seen["action_mask"][action]) == (mover, 1)
        env.step(action)


@pytest.mark.parametrize(
    "extra", [[], [transforms("CatFrames,N:2,dim:-1,in_keys:[[agents,observation]]")]]
)
def test_a_loaded_agent_serves_the_live_agents_with_masks_from_the_info(train, extra):
    tx.register_env("game")(lambda: Comings((7, 8, 9), masked=True))
    settings = ("env.id=game", "critic.centralized=true", *TINY, *extra)
    agent, env = tx.load(train("ppo", *settings).dir), Comings((7, 8, 9), masked=True)
    seen, infos = env.reset()
    with pytest.raises(tx.UsageError, match="action_mask="):
        agent.act(seen)
    while env.agents:
        masks = {name: infos[name]["action_mask"] for name in env.agents}
        seen, *_, infos = env.step(agent.act({name: seen[name] for name in env.agents}, masks))


def test_a_dialect_serves_the_agents_that_it_is_given():
    whole = make(TAG).simulator.dialect
    observations, _ = pettingzoo.make("parallel", "mpe/simple_tag").reset(seed=0)
    del observations["adversary_1"]
    dialect = type(whole)(whole.groups[:1], **whole.options)
    assert dialect.read(observations)["adversary", "active"].ravel().tolist() == [1, 0, 1]
    actions = {("adversary", "action"): np.array([[4, 3, 2]])}
    assert dialect.write(actions, observations) == {"adversary_0": 4, "adversary_2": 2}
    with pytest.raises(tx.UsageError, match="under its agent's name"):
        dialect.read(observations["agent_0"])

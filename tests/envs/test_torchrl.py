import gymnasium as gym
import numpy as np
import pytest
import torch
from env_probes import TorchCounter
from env_tools import play
from probes import Counter
from torchrl import envs
from torchrl.envs import check_env_specs

import torchrl_ext as tx
from torchrl_ext.envs import groups_of, make_env

PPO = ("frames=32", "env.num_envs=4", "rollout_steps=8", "batch_size=16", "epochs=1")
ACTIONS = ["index", "one_hot", "multi_one_hot", "binary", "float64", "composite"]


@pytest.mark.parametrize("actions", ACTIONS)
@pytest.mark.parametrize(("batch", "agents"), [((), 0), ((2,), 0), ((2, 2), 0), ((), 3), ((4,), 3)])
def test_any_batch_and_action_spec_fits_the_contract(batch, agents, actions):
    kwargs = {"batch": batch, "agents": agents, "actions": actions}
    env = make_env("env_probes:TorchCounter", kwargs=kwargs, num_envs=4)
    check_env_specs(env)
    (group,) = groups_of(env)
    assert group.shape == ((agents,) if agents else ())
    for before, after in play(env, 9):
        (copy, t), (_, next_t) = (s[group.key("observation")].T for s in (before, after))
        assert (next_t == t + 1).all()
        assert ((next_t == 3 + copy) == after["terminated",].T).all()
        assert (next_t == after[group.key("episode_return")].T).all()


@pytest.mark.parametrize(("actions", "agents"), [("composite", 0), ("one_hot", 3)])
def test_a_loaded_agent_steps_the_torchrl_env(train, actions, agents):
    kwargs = f"+env.kwargs={{batch:[2],actions:{actions},agents:{agents}}}"
    result = train("ppo", "env.id=env_probes:TorchCounter", kwargs, *PPO)
    assert result.eval_return == 3.5
    env = TorchCounter((), actions, agents)
    assert len(env.rollout(9, tx.load(result.dir).act, trust_policy=True)) == 3


def limited(env):
    return env.append_transform(envs.StepCounter(4))


@pytest.mark.parametrize(
    "factory",
    [
        lambda: limited(envs.PendulumEnv()),
        lambda: limited(envs.GymEnv("CartPole-v1")),
        lambda: limited(envs.GymEnv("FrozenLake-v1", map_name="8x8")),
        lambda num_envs: limited(envs.SerialEnv(num_envs, lambda: envs.GymEnv("Pendulum-v1"))),
        lambda num_envs: limited(envs.VmasEnv("simple_tag", num_envs=num_envs)),
    ],
)
def test_torchrl_s_own_envs_keep_truncations_and_their_seed(factory):
    tx.register_env("stock")(factory)
    check_env_specs(make_env("stock", num_envs=2))
    state = torch.get_rng_state()
    first, second = (play(make_env("stock", 3, num_envs=2), 8) for _ in range(2))
    np.testing.assert_equal(first, second)
    assert [after["truncated",].all() for _, after in first] == 2 * [False, False, False, True]
    assert not any(after["terminated",].any() for _, after in first)
    assert torch.equal(state, torch.get_rng_state())


def test_a_wrapped_vector_env_that_resets_by_itself_is_refused():
    tx.register_env("autoreset")(lambda num_envs: envs.GymEnv("CartPole-v1", num_envs=num_envs))
    with pytest.raises(tx.UsageError, match="resets by itself"):
        make_env("autoreset", num_envs=2)


@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_a_wrapped_vector_env_in_a_sound_mode_keeps_final_observations(mode):
    def seeded(env):
        env.reset(seed=0)
        return env

    def make(num_envs):
        copies = gym.vector.SyncVectorEnv(
            [lambda n=n: seeded(Counter(length=3 + 2 * n)) for n in range(num_envs)],
            autoreset_mode=gym.vector.AutoresetMode(mode),
        )
        return envs.GymWrapper(copies, categorical_action_encoding=True)

    tx.register_env("vector")(make)
    for step, (before, after) in enumerate(play(make_env("vector", num_envs=2), 12)):
        assert before["observation",][:, 2].tolist() == [step % 3, step % 5]
        assert (after["observation",] - before["observation",]).tolist() == 2 * [[0, 0, 1]]

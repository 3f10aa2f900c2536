import gymnasium as gym
import numpy as np
import pytest
from env_probes import Masked
from env_tools import play
from probes import Const, Counter, Match
from torchrl.envs import check_env_specs

import torchrl_ext as tx
from torchrl_ext.envs import make_env
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.training import checkpoints

PPO = ("frames=32", "env.num_envs=2", "rollout_steps=8", "batch_size=16", "epochs=1")


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        ("CartPole-v1", {}),
        ("env_probes:Strict", {"observes": "everything", "acts": "bounded"}),
        ("env_probes:Strict", {"observes": "nested", "acts": "unequal"}),
        ("probes:Counter", {"length": 2}),
    ],
)
def test_data_fits_the_specs(env_id, kwargs, copies):
    env = make_env(env_id, kwargs=kwargs, num_envs=copies)
    check_env_specs(env, break_when_any_done="both")
    assert env.batch_size == (copies,)


@pytest.mark.parametrize(
    ("ending", "max_steps", "length", "flags"),
    [
        ("truncated", None, 5, (False, True)),
        ("terminated", None, 5, (True, False)),
        ("terminated", 3, 3, (False, True)),
        ("terminated", 5, 5, (True, True)),
    ],
)
def test_episode_ends(ending, max_steps, length, flags):
    env = make_env("probes:Const", kwargs={"ending": ending}, max_steps=max_steps)
    steps = play(env, 2 * length)
    assert [after["done",].item() for _, after in steps] == 2 * [*[False] * (length - 1), True]
    assert [before["is_init",].item() for before, _ in steps] == 2 * [True, *[False] * (length - 1)]
    last = steps[-1][1]
    assert (last["terminated",].item(), last["truncated",].item()) == flags
    assert last["episode_return",].item() == last["episode_length",].item() == length


def test_max_steps_can_lengthen_a_registered_limit():
    steps = play(make_env("Pendulum-v1", max_steps=210), 210)
    assert [t for t, (_, after) in enumerate(steps, 1) if after["done",].item()] == [210]


def test_copies_and_seeds_share_no_stream():
    def starts(seed):
        return stepper_for(make_env("CartPole-v1", seed, num_envs=3)).reset()["observation",][:, 0]

    assert starts(0).tolist() == starts(0).tolist()
    assert len({*starts(0), *starts(1)}) == 6


@pytest.mark.parametrize(
    ("via", "form"),
    [("info", "discrete"), ("info", "dict"), ("observation", "multi"), ("method", "multi")],
)
def test_no_illegal_action_in_training_evaluation_or_a_loaded_agent(train, via, form):
    kwargs = f"+env.kwargs={{via:{via},form:{form}}}"
    result = train("ppo", "env.id=env_probes:Masked", kwargs, *PPO)
    agent, env = tx.load(result.dir), Masked(via, form)
    observation, _ = env.reset(seed=0)
    for _ in range(5):
        mask = None if via == "observation" else env.mask()
        observation, _, terminated, *_ = env.step(agent.act(observation, mask))
    assert terminated
    if via != "observation":
        with pytest.raises(tx.UsageError, match="pass action_mask"):
            agent.act(observation)


@pytest.mark.parametrize(
    ("dropped_at", "message"), [(0, r"step\(\) but not from reset"), (2, "no action mask")]
)
def test_a_mask_that_comes_and_goes_is_refused(dropped_at, message):
    class Forgetful(Masked):
        def step(self, action):
            self.t += 1
            observation, info = self.observe()
            return observation, 0.0, False, False, info

        def observe(self):
            observation, info = super().observe()
            return observation, {} if self.t == dropped_at else info

    tx.register_env("forgetful")(Forgetful)
    with pytest.raises(tx.UsageError, match=message):
        play(make_env("forgetful"), 3)


def test_the_last_observation_needs_no_mask():
    class Brief(Masked):
        def step(self, action):
            *outcome, info = super().step(action)
            return *outcome, {} if self.t == 5 else info

    tx.register_env("brief")(Brief)
    assert play(make_env("brief"), 10)[-1][1]["episode_return",].item() == 5


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_env_is_refused_by_name(mode):
    tx.register_env("vector")(lambda: gym.vector.SyncVectorEnv([Counter] * 2, autoreset_mode=mode))
    with pytest.raises(tx.UsageError, match=r"SyncVectorEnv.*one copy.*env\.num_envs"):
        make_env("vector", num_envs=2)


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
def test_statistics_that_the_agent_would_not_carry_are_refused(wrapper):
    tx.register_env("wrapped")(lambda: getattr(gym.wrappers, wrapper)(Const()))
    with pytest.raises(tx.UsageError, match=f"{wrapper}.*normalize.observations"):
        make_env("wrapped")


class SavesItself(Match):
    def __init__(self):
        super().__init__()
        self.opaque = object()

    def state_dict(self):
        return {"t": self.t, "sign": self.sign}

    def load_state_dict(self, state):
        vars(self).update(state)


@pytest.mark.parametrize(
    "env_id",
    [
        *(
            "CartPole-v1",
            "Pendulum-v1",
            "Acrobot-v1",
            "MountainCarContinuous-v0",
        ),
        *("Hopper-v5", "Ant-v5", "Humanoid-v5", "Reacher-v5", "Pusher-v5", "saves-itself"),
    ],
)
def test_a_restored_env_goes_on_exactly(env_id, tmp_path):
    tx.register_env("saves-itself")(SavesItself)
    env, other = (make_env(env_id, seed, num_envs=2, max_steps=20) for seed in (0, 1))
    stepper, restored = stepper_for(env), stepper_for(other)
    stepper.reset()
    play(env, 13, stepper)
    checkpoints.write(tmp_path / "env.pt", {"env": stepper.state_dict()})
    restored.reset()
    restored.load_state_dict(checkpoints.read(tmp_path / "env.pt")["env"])
    np.testing.assert_equal(play(other, 30, restored), play(env, 30, stepper))


@pytest.mark.slow  # Box2D is built from source.
def test_an_env_with_opaque_parts_says_that_it_cannot_be_saved():
    stepper = stepper_for(make_env("LunarLander-v3"))
    stepper.reset()
    assert stepper.state_dict() is None


def test_state_behind_a_function_is_not_taken_for_saved():
    def make():
        seen = []
        return gym.wrappers.TransformReward(Const(), lambda r: seen.append(r) or len(seen))

    tx.register_env("closure")(make)
    stepper = stepper_for(make_env("closure"))
    stepper.reset()
    assert stepper.state_dict() is None


@pytest.mark.parametrize("recipe", ["dqn", "discrete_sac"])
def test_no_illegal_action_in_warm_up_or_off_policy_exploration(train, recipe):
    sizes = ("frames=64", "warmup_frames=48", "batch_size=4", "model.hidden=[8]")
    assert train(recipe, "env.id=env_probes:Masked", *sizes).eval_return == 5

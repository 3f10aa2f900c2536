import sys

import gymnasium as gym
import numpy as np
import pytest
from env_tools import play, transforms
from torchrl.envs import check_env_specs

import torchrl_ext as tx
from torchrl_ext import registry
from torchrl_ext.envs import make_env
from torchrl_ext.envs.check import check_env
from torchrl_ext.envs.steppers import stepper_for

SIZES = ("env.num_envs=2", "rollout_steps=8", "batch_size=16", "epochs=1", "frames=16")


def column(steps, name):
    return [after[name,][0, 0] for _, after in steps]


def test_lost_lives_terminate_while_the_game_and_its_return_go_on():
    rules = {"clip_rewards": True, "end_on_life_loss": True}
    env = make_env("env_probes:ThreeLives", num_envs=2, **rules)
    check_env_specs(env, break_when_any_done=False)
    steps = play(env, 8)
    assert column(steps, "reward") == 8 * [1]
    assert column(steps, "episode_return") == [10, 20, 30, 40, 50, 60, 10, 20]
    assert column(steps, "terminated") == column(steps, "done") == 4 * [False, True]
    assert np.flatnonzero(column(steps, "life_lost")).tolist() == [1, 3, 7]
    assert [before["observation",][0, 0] for before, _ in steps] == [0, 1, 2, 3, 4, 5, 0, 1]
    assert [before["is_init",][0, 0] for before, _ in steps] == 4 * [True, False]
    assert not any(before["done",].any() for before, _ in steps)


@pytest.mark.parametrize("extra", [(), ("collector=direct", transforms("StepCounter"))])
def test_a_run_reports_whole_unclipped_games(train, extra):
    env = ("env=atari", "env.id=env_probes:ThreeLives", "env.end_on_life_loss=true")
    result = train("ppo", *env, *SIZES, *extra)
    assert result.eval_return == 60
    assert result.metrics[["episode_return", "episode_length"]].iloc[-1].tolist() == [60, 6]


def test_life_loss_needs_lives():
    with pytest.raises(tx.UsageError, match="lives"):
        make_env("CartPole-v1", end_on_life_loss=True).reset()


@pytest.mark.parametrize(("suite", "game"), [("atari", "ALE/"), ("envpool", "")])
def test_atari_frames_rewards_and_lives(suite, game):
    config = {"suite": suite, "id": f"{game}SpaceInvaders-v5"}
    env = make_env(config, clip_rewards=True, end_on_life_loss=True)
    assert env.simulator.time_limit == 27_000
    steps = play(env, 1100)
    end = next(t for t, (_, a) in enumerate(steps) if a["done",].all() > a["life_lost",].all())
    game, first = steps[: end + 1], steps[end + 1][0]
    for before, after in game:
        frames = after["observation",][0]
        assert (frames.shape, frames.dtype) == ((4, 84, 84), np.uint8)
        assert np.array_equal(frames[:3], before["observation",][0, 1:])
    assert (first["observation",][0, :3] == first["observation",][0, 0]).all()
    assert (first["episode_return",].item(), first["lives",].item()) == (0, 3)
    assert sum(column(game, "life_lost")) in (2, 3)
    points = np.diff([0, *column(game, "episode_return")])
    assert points.max() >= 5
    assert column(game, "reward") == np.sign(points).tolist()


def test_an_atari_agent_plays_the_documented_env(train):
    from torchrl_ext.envs.atari import make_atari

    result = train("ppo", "env=atari", "env.id=Pong", "eval.max_steps=5", *SIZES)
    env = make_atari("Pong")
    assert env.action_space.contains(tx.load(result.dir).act(env.reset(seed=0)[0]))


def test_envpool_keeps_final_observations_and_invents_no_step():
    """Gymnasium's CartPole, set to each stored state, must arrive at the stored next one."""
    steps = play(make_env({"suite": "envpool", "id": "CartPole-v1"}, num_envs=5, max_steps=20), 90)
    reference = gym.make("CartPole-v1").unwrapped
    for before, after in steps:
        for copy, (state, following) in enumerate(
            zip(before["observation",], after["observation",], strict=True)
        ):
            reference.reset()
            reference.state = state
            expected, reward, terminated, *_ = reference.step(int(following[1] > state[1]))
            np.testing.assert_allclose(following, expected, atol=1e-5)
            assert (after["reward",][copy], after["terminated",][copy]) == (reward, terminated)
            assert after["truncated",][copy] == (after["episode_length",][copy] == 20)
            assert not before["is_init",][copy] or abs(state).max() <= 0.05
    for flag in ("terminated", "truncated"):
        assert any(after[flag,].any() for _, after in steps)


def test_envpool_obeys_a_new_seed():
    env = make_env({"suite": "envpool", "id": "Pendulum-v1"}, num_envs=2)
    starts = []
    for seed in (1, 2, 1):
        env.set_seed(seed)
        starts.append(stepper_for(env).reset()["observation",][:, 0].tolist())
    assert starts[0] == starts[2]
    assert len({*starts[0], *starts[1]}) == 4


@pytest.mark.parametrize(
    ("suite", "name", "limit"),
    [
        ("dm_control", "cartpole-swingup", 1000),
        ("envpool", "CartpoleSwingup-v1", 1000),
        ("envpool", "Pendulum-v1", 200),
    ],
)
def test_a_suite_s_own_time_limit_is_a_truncation(suite, name, limit):
    steps = play(make_env({"suite": suite, "id": name}), limit + 1)
    assert np.flatnonzero(column(steps, "truncated")).tolist() == [limit - 1]
    assert not any(column(steps, "terminated"))


@pytest.mark.parametrize(
    ("suite", "name"),
    [
        ("atari", "PongNoFrameskip-v4"),
        *(("dm_control", name) for name in ("walker-walk", "lqr-lqr_2_1")),
        *(("envpool", name) for name in ("CheetahRun-v1", "Hopper-v4", "Taxi-v3", "Game2048-v1")),
    ],
)
def test_a_suite_s_env_passes_the_check(suite, name):
    assert not check_env({"suite": suite, "id": name, "max_steps": 9}, 20).problems


@pytest.mark.slow
def test_every_dm_control_task_steps():
    needs_opengl = {"quadruped-escape"}
    for name in sorted(set(registry.import_suite("dm_control").ids()) - needs_opengl):
        ((_, after),) = play(make_env({"suite": "dm_control", "id": name}), 1)
        assert np.isfinite(after["reward",]).all()


def test_a_dm_control_agent_plays_the_documented_env(train):
    from torchrl_ext.envs.dm_control import make_dm_control

    sizes = ("frames=12", "warmup_frames=10", "batch_size=4", "eval.max_steps=5")
    result = train("sac", "env=dm_control", "env.id=walker-walk", *sizes)
    env = make_dm_control("walker-walk")
    assert env.action_space.contains(tx.load(result.dir).act(env.reset(seed=0)[0]))


def test_an_envpool_agent_plays_the_gymnasium_env_and_resumes(train):
    result = train("ppo", "env=envpool", *SIZES)
    assert tx.load(result.dir).act(gym.make("CartPole-v1").reset(seed=0)[0]) in (0, 1)
    assert tx.train("ppo", f"resume={result.dir}", "frames=32").metrics["frames"].iloc[-1] == 32


@pytest.mark.parametrize(
    ("suite", "name", "kwargs", "message"),
    [
        ("atari", "ALE/Pongg-v5", {}, "Did you mean 'ALE/Pong-v5'"),
        ("atari", "Pong", {"frameskip": 2}, "Did you mean 'frame_skip'"),
        ("atari", "Pong", {"frame_stack": 0}, "at least 1"),
        ("dm_control", "cheetah_run", {}, "Did you mean 'cheetah-run'"),
        ("dm_control", "cheetah-run", {"time_limt": 2}, "Did you mean 'time_limit'"),
        ("envpool", "Cartpole-v1", {}, "Did you mean 'CartPole-v1'"),
        ("envpool", "Pong-v5", {"stack": 2}, "Did you mean 'stack_num'"),
        ("envpool", "Pong-v5", {"reward_clip": True}, "env.clip_rewards instead"),
    ],
)
def test_mistakes_are_named(suite, name, kwargs, message):
    with pytest.raises(tx.UsageError, match=message):
        make_env({"suite": suite, "id": name, "kwargs": kwargs})


@pytest.mark.parametrize(
    ("suite", "package"),
    [("atari", "ale_py"), ("atari", "cv2"), ("dm_control", "dm_control"), ("envpool", "envpool")],
)
def test_a_missing_extra_names_its_install_command(monkeypatch, suite, package):
    monkeypatch.delitem(sys.modules, f"torchrl_ext.envs.{suite}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(tx.UsageError, match=rf"pip install.*\[{suite.replace('_', '-')}\]"):
        make_env({"suite": suite, "id": "any"})

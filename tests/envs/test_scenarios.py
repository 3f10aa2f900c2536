import numpy as np
import pytest
from torchrl.envs import PendulumEnv

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.envs import make_env

DOOR = "skill_probes:Door"
LESSONS = "env.curriculum.lessons=[{level:1,open:true},{level:2}]"
TINY = (f"env.id={DOOR}", "env.num_envs=2", "rollout_steps=10", "epochs=1", "batch_size=20")
TINY += ("compile=false", "env.scenario.level=3", "env.curriculum.episodes=4", "log_every=20")


def levels(episodes):
    return episodes.now["observation",][:, 0].tolist()


def play(episodes, steps):
    for _ in range(steps):
        episodes.step_and_reset({("action",): np.zeros(episodes.simulator.copies, np.int64)})


def drawn(scenario, seed=0):
    episodes = make_env(DOOR, seed, num_envs=40, scenario=scenario).episodes
    episodes.reset()
    return levels(episodes)


def test_constants_ranges_and_choices_reach_each_reset():
    assert set(drawn({"level": 2})) == {2}
    assert set(drawn({"level": {"one_of": [1, 5]}})) == {1, 5}
    assert set(drawn({"level": 3, "one_of": [{"level": 7}, {}]})) == {7, 3}
    ranged = drawn(scenario := {"level": {"between": [1, 2]}})
    assert 1 <= min(ranged) < 1.2 < 1.8 < max(ranged) <= 2
    assert ranged == drawn(scenario) != drawn(scenario, seed=1)


def test_a_variable_that_the_env_never_reads_is_refused():
    with pytest.raises(tx.UsageError, match=r"sets 'levle'.*does not read it"):
        drawn({"levle": 2})


def test_gymnasiums_own_options_work():
    env = make_env("CartPole-v1", scenario={"low": 0.1, "high": 0.1})
    assert env.reset()["observation"][0].tolist() == pytest.approx([0.1] * 4)


def test_a_torchrl_env_takes_scenarios_through_a_method():
    seen = []

    class Told(PendulumEnv):
        def set_scenario(self, rows, values):
            seen.append((rows, values))

    tx.register_env("told")(lambda: Told())
    make_env("told", num_envs=2, scenario={"wind": 3}).reset()
    assert seen == [([0], [{"wind": 3}])] * 2
    with pytest.raises(tx.UsageError, match="needs set_scenario"):
        make_env("torchrl.envs:PendulumEnv", scenario={"wind": 3}).reset()


@pytest.mark.parametrize("value", ["{between:[2,1]}", "{between:[1]}", "{one_of:[]}", "{of:[1]}"])
def test_a_malformed_variable_is_refused(value):
    with pytest.raises(tx.UsageError, match=r"env\.scenario must be a mapping like"):
        compose("ppo", f"env.scenario.level={value}")


@pytest.mark.parametrize(
    ("success", "passed"), [("reported", 1), ("terminated", 1), ("truncated", 0), (1, 2), (1.5, 0)]
)
def test_lessons_advance_on_success_alone(success, passed):
    lessons = [{"level": 1, "open": True}, {"level": 2}]
    curriculum = {"lessons": lessons, "success": success, "episodes": 4}
    episodes = make_env(DOOR, num_envs=2, scenario={"level": 3}, curriculum=curriculum).episodes
    episodes.reset()
    play(episodes, 1)
    assert levels(episodes) == [1, 1]
    play(episodes, 30)
    assert levels(episodes) == [1 + passed] * 2


def test_quick_successes_do_not_pass_a_lesson_that_half_fail():
    curriculum = {"lessons": [{"open": {"one_of": [True, False]}}], "episodes": 30}
    episodes = make_env(DOOR, num_envs=100, curriculum=curriculum).episodes
    episodes.reset()
    play(episodes, 12)
    assert episodes.scenarios.lesson == 0
    assert 0.25 < episodes.scenarios.success_rate < 0.75


@pytest.mark.parametrize("savable", [True, False])
def test_progress_is_logged_and_resumed_and_evaluation_plays_the_real_task(train, savable):
    first = train("ppo", *TINY, LESSONS, "frames=20", f"+env.kwargs.savable={savable}")
    assert first.eval_return == 15
    assert first.metrics.lessons_passed.tolist() == [1]
    metrics = tx.train("ppo", f"resume={first.dir}", "frames=40").metrics
    assert metrics.lessons_passed.tolist() == [1, 1]
    assert metrics.step_reward.iloc[-1] == 2
    assert metrics.success_rate.iloc[-1] == 0


def test_a_curriculum_that_could_never_advance_is_refused(train):
    with pytest.raises(tx.UsageError, match="cannot tell a success"):
        train("ppo", *TINY, LESSONS, "frames=20", "+env.kwargs.reports=false")
    unused = make_env(DOOR, curriculum={"lessons": [{}]}).episodes.scenarios
    with pytest.raises(tx.UsageError, match="collector=fast"):
        unused.metrics()

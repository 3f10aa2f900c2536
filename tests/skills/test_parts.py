"""Goals, perceptors, controllers and their compositions, against values worked by hand."""

import numpy as np
import pytest
import skill_probes as probes
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl.envs import Compose, TransformedEnv, check_env_specs

from torchrl_ext.data.acting import Acting
from torchrl_ext.envs import make_env
from torchrl_ext.envs.episodes import Episodes
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.skills import (
    PID,
    Agent,
    Approach,
    Average,
    Avoid,
    Change,
    Coach,
    Learned,
    Maintain,
    Maximize,
    Minimize,
    Population,
    Programmed,
    Selector,
    Senses,
    Sequence,
    SkillGroup,
    Teacher,
)
from torchrl_ext.skills.classroom import Classroom
from torchrl_ext.skills.composed import Composed

LINE = "skill_probes:Line"


def through(module, xs, **inputs):
    """The steps of one episode in which the sensor `x` reads `xs`."""
    steps, memory = [], {}
    for x in xs:
        given = {"sensors": {"x": torch.tensor([x], dtype=torch.float32)}, "memory": memory}
        steps.append(module(TensorDict({**given, "is_init": [[not steps]], **inputs}, 1)))
        memory = steps[-1]["next", "memory"]
    return steps


def taught(goal, xs):
    steps = through(Teacher(goal), xs, action=[0.0], reward=[0.0])[1:]
    flags = (zip("SFE", (s["success"], s["failure"], s["finished"]), strict=True) for s in steps)
    marks = ["".join(letter for letter, is_set in own if is_set) for own in flags]
    return [round(step["reward"].item(), 4) for step in steps], marks


@pytest.mark.parametrize(
    ("goal", "xs", "rewards", "marks"),
    [
        (Approach("x", 4, scale=2), [0, 2, 1, 4], [1, -0.5, 2.5], ["", "", "SE"]),
        (Maintain("x", 1, scale=2), [0, 3, 1], [0.5, 1], ["", "S"]),
        (Maximize("x", 1, weight=2), [0, 2, -2], [1.5, 0.25], ["S", ""]),
        (Minimize("x"), [0, 1, -3], [0.25, 0.875], ["", "S"]),
        (Avoid("x", above=2, below=-1), [0, 1, 2, -1], [0, -1, -1], ["S", "F", "F"]),
        (Avoid("x", 5, tolerance=1), [0, 3, 4.5], [0, -1], ["S", "F"]),
        (Approach("x", 2) & Avoid("x", below=-1), [0, -1, 2], [-2, 4], ["F", "SE"]),
        (Approach("x", 9) & Avoid("x", 8), [0, 5, 8], [5, -6], ["", "F"]),
        (Approach("x", 2) & Maintain("x", 2), [0, 2, 2], [4, 1], ["S", "S"]),
        (Approach("x", 2) | Approach("x", -3), [0, -1, -3], [0, 3], ["", "SE"]),
        (
            Approach("x", 2).then(Approach("x", 0)),
            [1, 0, 2, 1, 0],
            [-1, 3, 1, 2],
            [*[""] * 3, "SE"],
        ),
        (Maintain("x", 1).then(Maintain("x", 3)), [0, 1, 2, 3], [1, 1.5, 2], ["", "", "S"]),
    ],
)
def test_goals_pay_succeed_fail_and_end(goal, xs, rewards, marks):
    assert taught(goal, xs) == (rewards, marks)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.lists(st.integers(-5, 5), max_size=4))
def test_going_in_circles_earns_nothing(detour):
    rewards, _ = taught(Approach("x", 2) | Approach("x", -3), [0, *detour, 0])
    assert sum(rewards) == pytest.approx(0)


def test_a_skill_sees_which_goal_is_next():
    steps = through(Teacher(Approach("x", 2).then(Approach("x", 0))), [1, 2])
    assert [step["observation"].tolist() for step in steps] == [[[1, 1, 0]], [[2, 0, 1]]]


def test_a_pid_adds_its_three_terms_and_does_not_wind_up():
    steps = through(PID("x", 4, kp=2, ki=0.5, kd=1, bias=1), [0, 1, 5])
    assert [step["action"].item() for step in steps] == [11, 9.5, -2]
    steps = through(PID("x", 4, kp=1, ki=1, limits=[-1, 1]), [0, 0, 0, 4.25])
    assert [step["action"].item() for step in steps] == [1, 1, 1, -0.5]


def test_a_sum_in_memory_keeps_its_fractions():
    steps = through(Programmed(probes.total), [0.5, 0.25, 0.5])
    assert [step["action"].item() for step in steps] == [0.5, 0.75, 1.25]


def test_arguments_that_could_not_be_saved_are_refused():
    with pytest.raises(UsageError, match="Give Forgetful its arguments by name"):
        probes.Forgetful(Maintain("x"))


def positions(skills, steps=6, compile=False):
    episodes = make_env(LINE).episodes
    now, seen = episodes.reset(), []
    whole = Composed(Agent(skills, probes.LINE), episodes.simulator.groups, {}, now)
    acting = Acting(whole, Compiler(compile), "agent", explore=False)
    for _ in range(steps):
        after, now = episodes.step_and_reset(acting(now))
        seen.append(round(float(after["observation",][0, 0]), 4))
    return seen


MOVES = {"forward": Programmed(probes.forward), "back": Programmed(probes.back)}


@pytest.mark.parametrize("compile", [False, "trace"])
def test_a_skill_starts_afresh_when_it_takes_over_and_in_each_episode(compile):
    skills = {**MOVES, "count": Programmed(probes.count_steps)}
    skills["by"] = Programmed(probes.is_past_goal)
    skills["inner"] = Selector(["forward", "count"], "by")
    skills["top"] = Sequence(["inner", "back"], {"inner": Maximize("x", 3.25)})
    assert positions(skills, 12, compile) == [1, 2, 3, 3.1, 3.3, 2.3] * 2


def test_a_sequence_repeats_only_when_asked():
    until = {"forward": Approach("x", 2), "back": Approach("x", 0)}
    for repeat, last in ((True, [1, 2]), (False, [-1, -2])):
        order = Sequence(["forward", "back"], until, repeat)
        assert positions({**MOVES, "top": order}) == [1, 2, 1, 0, *last]


PLANNED = {"plan": Programmed(probes.goal_less_one), "top": SkillGroup(["plan", "hold"])}


def test_a_groups_first_output_is_the_next_ones_set_point():
    assert positions({**PLANNED, "hold": PID("x", "plan", 0.75)}, 3) == [1, 1.75, 1.9375]


def test_a_controller_may_take_one_copy_at_a_time():
    assert positions({"top": Programmed(probes.by_hand, batched=False)}) == [1, 2, 3, 3, 3, 3]


def classroom(skills, name, sensors=probes.LINE, env=None, compile=False, **more):
    config = Agent(skills, sensors, **more).config
    episodes = Episodes(Classroom(2, name, config, env or {"id": LINE}, {}, compile))
    episodes.reset()
    return episodes


def step(episodes, action):
    return episodes.step_and_reset({("action",): np.array(action)})


def test_a_learned_follower_sees_its_set_point_and_a_planner_acts_through_its_controller():
    follower = classroom({**PLANNED, "hold": Learned(Teacher(sensors=["x"]))}, "hold")
    assert follower.now["observation",].tolist() == [[0, 2]] * 2
    planner = {**PLANNED, "plan": Learned(Teacher(action=[0, 5])), "hold": PID("x", "plan", 0.5)}
    after, _ = step(classroom(planner, "plan"), np.float32([1, 5]))
    assert after["observation",].tolist() == [[3, 0.5], [3, 1]]


def test_a_learned_selector_acts_through_the_skill_that_it_picks():
    episodes = classroom({**MOVES, "by": Learned(), "top": Selector(list(MOVES), "by")}, "by")
    assert step(episodes, [0, 1])[0]["reward",].tolist() == [[-2], [-4]]


def test_the_recorded_graph_and_the_torchrl_transform_teach_alike():
    perceptors = {"change": Change("x"), "mean": Average("x", 0.5)}
    teacher = probes.Halving(Approach("x", "goal"), ["change", "mean"], action=[-2, 2])
    ours = classroom({"top": Learned(teacher)}, "top", compile="trace", perceptors=perceptors)
    senses = Senses(probes.LINE, perceptors)
    theirs = TransformedEnv(make_env(LINE, num_envs=2), Compose(senses, teacher))
    check_env_specs(theirs)
    carrier, rows = theirs.reset(), []
    for action in np.float32([[2, 1], [2, -2], [2, 2], [1, 1]]):
        after, now = step(ours, action)
        stepped, carrier = theirs.step_and_maybe_reset(carrier.set("action", torch.tensor(action)))
        for key in ("observation", "reward", "terminated"):
            assert after[key,].tolist() == stepped["next", key].tolist()
        assert now["observation",].tolist() == carrier["observation"].tolist()
        rows.append(np.hstack([after[key,] for key in ("observation", "reward", "terminated")]))
    first, second = np.stack(rows, 1)
    by_hand = [[1, 0.5, 0.8, 0], [1, 1.25, 0.8, 0], [1, 2.125, 1.8, 1], [0.5, 0.25, 0.4, 0]]
    assert first == pytest.approx(np.array(by_hand))
    assert second[1:3] == pytest.approx(np.array([[-1, -0.125, -1.2, 1], [1, 0.5, 0.8, 0]]))


def test_choices_stay_choices_and_both_masks_hold():
    skills = {"top": Learned(probes.NeverStill())}
    episodes = classroom(skills, "top", None, {"id": "skill_probes:Corridor"})
    assert episodes.simulator.groups[0].observation_space["cell"].n == 4
    assert episodes.now["action_mask",].tolist() == [[False, False, True]] * 2


def test_a_coach_shares_rewards_adds_a_bonus_and_ends_the_episode():
    def outcome(coach):
        env = {"suite": "vmas", "id": "navigation", "kwargs": {"n_agents": 2, "collisions": False}}
        episodes = classroom({"team": Population(Maximize("x"), coach)}, "team", {"x": 0}, env)
        after = episodes.step({("agents", "action"): np.zeros((2, 2, 2), np.float32)})
        return after["agents", "reward"], after["terminated",].ravel().tolist()

    own, ends = outcome(Coach())
    assert (own[:, 0] != own[:, 1]).all()
    assert ends == [False, False]
    assert outcome(Coach(0.5))[0] == pytest.approx((own + own.mean(1, keepdims=True)) / 2)
    assert outcome(probes.Bonus()) == (pytest.approx(own + 10), [True, True])

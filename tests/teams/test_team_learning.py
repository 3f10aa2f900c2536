"""Every recipe for teams learns, and gives each agent the credit that is its own."""

from unittest import mock

import numpy as np
import pytest
import torch
from recipe_cases import TINY_TEAMS, parts_of_run
from tensordict import TensorDict

import torchrl_ext as tx
from torchrl_ext.data import Collection
from torchrl_ext.models.trunk import Trunk

CONTINUOUS = "env.continuous_actions=true"
SEPARATE = "model.share_params=false"


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        *((recipe, ()) for recipe in TINY_TEAMS),
        ("mappo", (CONTINUOUS, SEPARATE, "env.state=false")),
        ("masac", (CONTINUOUS,)),
        ("maddpg", (SEPARATE,)),
        ("qmix", ("env.state=false", "model=gru", "model.sequence_length=4", "buffer.burn_in=0")),
    ],
)
def test_a_team_learns_to_match_its_signs(train, recipe, settings):
    frames = f"frames={3000 if 'ppo' in recipe else 1200}"
    result = train(recipe, *TINY_TEAMS[recipe], "env.id=team_tasks:Signs", frames, *settings)
    # The best is 10. Ignoring the signs earns 5, and ignoring one of them 7.5.
    assert result.eval_return > 8.5
    assert "eager" not in (result.summary["compile"][name] for name in ("policy", "update"))


@pytest.mark.parametrize(("recipe", "found"), [("qmix", 8), ("vdn", 7)])
def test_only_qmix_finds_the_optimum_of_the_two_step_game(train, recipe, found):
    settings = ("epsilon=1", "gamma=0.99", "model.agent_ids=true", "loss.loss_function=l2")
    task = ("env.id=team_tasks:TwoSteps", "frames=2400", "optim.lr={start:5e-3,end:0}")
    assert train(recipe, *TINY_TEAMS[recipe], *task, *settings).eval_return == found


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("maddpg", ()),
        ("maddpg", (SEPARATE,)),
        ("masac", ("critic.id=deepsets", SEPARATE, "critic.share_params=true")),
        ("masac", ("model=gru", "model.sequence_length=1", "buffer.burn_in=0")),
    ],
)
def test_an_agent_acts_for_its_own_value_and_not_for_its_rivals(train, recipe, settings):
    task = ("env.id=team_tasks:Race", CONTINUOUS, "frames=300")
    # Both holding back would earn each of them 1.
    assert train(recipe, *TINY_TEAMS[recipe], *task, *settings).eval_return < -0.8


def test_a_team_recipe_keeps_the_envs_own_time_limit(train):
    quick = ("mappo", *TINY_TEAMS["mappo"], "frames=1", "eval.episodes=1", "compile=false")
    tasks = {
        ("env.id=team_tasks:Signs", "env.kwargs.length=130"): 130,
        ("env.id=mpe2.simple_spread_v4",): 25,
        ("env.id=simple",): 100,
        ("env.id=simple", "env.max_steps=110"): 110,
    }
    assert {task: train(*quick, *task).summary["eval_length"] for task in tasks} == tasks


def test_an_image_models_centralised_critic_takes_a_vector_state(train):
    task = ("env.id=team_tasks:Pictures", "model=cnn", "frames=800", "optim.lr=2e-3")
    assert train("mappo", *TINY_TEAMS["mappo"], *task).eval_return > 8.5


def test_a_row_without_a_transition_loses_its_priority(train):
    settings = ("env.id=team_tasks:Relay", "buffer=prioritized", "buffer.alpha=1", "optim.lr=0")
    with parts_of_run() as parts:
        train("iql_marl", *TINY_TEAMS["iql_marl"], *settings, "frames=200")
    # Both transitions end with the second move, so half of the stored rows hold none.
    assert parts.source.buffer.sample(200)["agents", "collector", "mask"].float().mean() > 0.85


def values_of(parts, observations):
    """What a team's network makes of these observations, one for each agent."""
    loss = parts.learner.loss
    view = TensorDict(observation=torch.tensor([observations]).float(), batch_size=[1])
    with torch.no_grad():
        if hasattr(loss, "critic_network"):
            return loss.critic_network(view)["state_value"][0]
        return loss.value_network(view)["action_value"][0]


RAW = ("normalize.observations=false", "gamma=0.9", "optim.lr={start:2e-2,end:0}")


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("ippo", ("normalize.returns=false", "frames=6000")),
        ("iql_marl", ("tau=0.5", "frames=1600")),
    ],
)
def test_each_agent_bootstraps_by_its_own_ending(train, recipe, settings):
    with parts_of_run() as parts:
        result = train(recipe, *TINY_TEAMS[recipe], "env.id=team_tasks:Leaving", *RAW, *settings)
    assert result.eval_return == (3 + 10) / 2
    first, second = values_of(parts, [[1, 0, 0, 0], [0, 0, 0, 1]]).mean(-1)
    assert first == pytest.approx(1 + 0.9 + 0.81, abs=0.1)
    assert second == pytest.approx(10, abs=0.3)


def test_a_move_is_credited_with_what_the_answer_to_it_pays(train):
    with parts_of_run() as parts:
        train("iql_marl", *TINY_TEAMS["iql_marl"], "env.id=team_tasks:Relay", *RAW, "frames=800")
    assert values_of(parts, [[1, 0], [0, 1]])[0].tolist() == pytest.approx([0, 1], abs=0.05)


@pytest.mark.parametrize("recipe", ["ippo", "mappo", "isac"])
def test_a_policy_learns_a_move_that_pays_after_the_next_players(train, recipe):
    result = train(recipe, *TINY_TEAMS[recipe], "env.id=team_tasks:Relay", "frames=600")
    assert result.eval_return == 1
    assert tx.load(result.dir).act({"a_0": np.array([1.0, 0])}) == {"a_0": 1}


def with_scrambled_padding(collection, collect=Collection.collect):
    views = collect(collection)
    for view in views.values():
        absent = ~view["active"][..., 0]
        view["action"][absent] = 1
        view["observation"][absent] = 7
        view["next", "reward"][absent] = 100
    return views


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        *((recipe, ()) for recipe in TINY_TEAMS),
        ("masac", (CONTINUOUS,)),
        ("mappo", ("model=gru", "model.sequence_length=4")),
        ("mappo", ("model=attention",)),
        ("maddpg", ("critic.id=deepsets",)),
        ("iql_marl", ("buffer=prioritized", "buffer.n_step=3")),
    ],
)
def test_absent_agents_give_no_gradient(train, recipe, settings):
    def trained():
        task = ("env.id=team_tasks:Leaving", "frames=100", "compile=false")
        with parts_of_run() as parts:
            train(recipe, *TINY_TEAMS[recipe], *task, *settings)
        return parts.update.parameters

    clean = trained()
    with mock.patch.object(Collection, "collect", with_scrambled_padding):
        torch.testing.assert_close(trained(), clean, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", ["maddpg", "masac", "mappo"])
@pytest.mark.parametrize("state", [True, False])
def test_a_centralised_critic_always_learns_who_is_there(train, recipe, state):
    seen, forward = [], Trunk.forward

    def noting(trunk, inputs, steps):
        if trunk.layout.joined:
            seen.append((inputs.active is not None, inputs.arrays[0].shape[2]))
        return forward(trunk, inputs, steps)

    task = ("env.id=team_tasks:Leaving", f"env.state={state}", "frames=64", "compile=false")
    with mock.patch.object(Trunk, "forward", noting):
        train(recipe, *TINY_TEAMS[recipe], *task)
    assert set(seen) == {(True, 1 if state else 2)}


@pytest.mark.parametrize("recipe", ["mappo", "masac", "qmix"])
def test_agents_that_come_and_go_obey_their_masks(train, recipe):
    task = ("env.id=game_probes:Comings", "env.kwargs.masked=true", "frames=100")
    # The agents act for 2, 5 and 2 steps, and the env raises at any other action.
    assert train(recipe, *TINY_TEAMS[recipe], *task).eval_return == pytest.approx(3)


def test_the_target_entropy_is_that_of_one_agent(train):
    with parts_of_run() as parts:
        train("masac", *TINY_TEAMS["masac"], "env.kwargs.n_agents=4", "env.max_steps=2", "frames=4")
    assert parts.learner.loss.target_entropy == -2


@pytest.mark.parametrize(
    ("recipe", "task"),
    [
        ("mappo", "game_probes:Turns"),
        ("masac", "game_probes:Comings"),
        ("maddpg", "team_tasks:Leaving"),
        ("qmix", "game_probes:Comings"),
        ("iql_marl", "game_probes:Turns"),
    ],
)
@pytest.mark.parametrize("mode", ["trace", pytest.param("true", marks=pytest.mark.slow)])
def test_a_split_graphed_run_equals_an_unbroken_eager_one(train, recipe, task, mode):
    constant = ["epsilon=0.5"] if recipe in ("qmix", "iql_marl") else []
    constant += ["exploration_noise=0.3"] if recipe == "maddpg" else []
    settings = (
        *TINY_TEAMS[recipe],
        f"env.id={task}",
        "rollout_steps=7",
        "optim.lr=1e-3",
        *constant,
    )
    with parts_of_run() as unbroken:
        train(recipe, *settings, "frames=112", "compile=false")
    first = train(recipe, *settings, "frames=84", f"compile={mode}")
    with parts_of_run() as split:
        train(recipe, f"resume={first.dir}", "frames=112")
    error = 0 if mode == "trace" else 1e-3
    torch.testing.assert_close(
        split.update.parameters, unbroken.update.parameters, rtol=error, atol=error
    )


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("qmix", ("env.id=team_tasks:Relay",), "several agents that act at once"),
        ("qmix", ("env=gym", "env.id=CartPole-v1"), "several agents that act at once"),
        ("qmix", ("env.id=team_tasks:Signs", CONTINUOUS), "Box"),
        ("iql_marl", ("env.id=team_tasks:Relay", "buffer.n_step=2"), "take turns"),
        ("ippo", ("env.id=team_tasks:Signs", "model=gnn", "self_play.pool=1"), "its opponents'"),
        ("maddpg", ("env.id=team_tasks:Doors",), "Discrete"),
        ("mappo", ("env.id=team_tasks:Signs", "model=gnn", SEPARATE), "share_params"),
    ],
)
def test_a_recipe_that_cannot_serve_the_team_says_why(train, recipe, settings, message):
    with pytest.raises(tx.UsageError, match=message):
        train(recipe, *TINY_TEAMS[recipe], *settings)


@pytest.mark.parametrize("task", [("env.id=balance",), ("env=pettingzoo",)])
@pytest.mark.parametrize(("recipe", "kind"), [("vdn", "Discrete"), ("iddpg", "Box")])
def test_a_recipe_gets_the_kind_of_action_that_it_needs(train, task, recipe, kind):
    with parts_of_run() as parts:
        train(recipe, *task, *TINY_TEAMS[recipe], "frames=4", "env.max_steps=2")
    assert type(parts.learner.actor.group.action_space).__name__ == kind

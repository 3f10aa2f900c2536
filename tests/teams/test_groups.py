"""Groups with settings of their own, groups that do not learn, and self-play."""

import shutil

import numpy as np
import pytest
import torch
from recipe_cases import TINY_TEAMS, parts_of_run
from run_tools import assert_same_run, command

import torchrl_ext as tx

DOORS = ("ippo", *TINY_TEAMS["ippo"], "env.id=team_tasks:Doors", "frames=600")
SEEN = np.ones(1)


def test_each_group_has_its_own_settings(train):
    own = ("groups.hider.model.hidden=[5]", "groups.hider.optim.lr=0")
    with parts_of_run() as parts:
        result = train(*DOORS, *own)
    seeker, hider = (learner.actor for learner in parts.update.learners)
    assert [next(actor.parameters()).shape for actor in (seeker, hider)] == [(32, 1), (5, 1)]
    assert (
        result.metrics["update_size/hider"].max() == 0 < result.metrics["update_size/seeker"].max()
    )
    assert result.summary["eval_return/hider"] == -result.summary["eval_return/seeker"]


def test_a_group_learns_to_beat_a_scripted_one(train):
    result = train(*DOORS, "groups.hider.player=team_tasks:last_door")
    assert tx.load(result.dir).act({"seeker_0": SEEN}) == {"seeker_0": 2}
    assert result.eval_return == tx.evaluate(result.dir)["eval_return"] == 1
    assert tx.evaluate(result.dir, "groups.hider.player=team_tasks:first_door")["eval_return"] == 0
    chance = tx.evaluate(result.dir, "groups.hider.player=random", "eval.episodes=600")
    assert chance["eval_return"] == pytest.approx(1 / 3, abs=0.06)


def test_a_frozen_group_plays_as_it_was_trained_and_outlives_its_folder(train):
    seeker = train(*DOORS, "groups.hider.player=team_tasks:first_door")
    hider = train(*DOORS, f"groups.seeker.frozen={seeker.dir}")
    assert tx.load(hider.dir).act({"hider_0": SEEN})["hider_0"] != 0
    assert hider.metrics["episode_return"].iloc[0] < -0.2
    shutil.rmtree(seeker.dir)
    assert train("ippo", f"resume={hider.dir}", "frames=700").eval_return == 0


def test_a_group_gets_another_groups_policy_only_when_asked(train, capsys):
    seeker = train(*DOORS, "groups.hider.player=team_tasks:last_door")
    frozen = f"groups.hider.frozen={seeker.dir}"
    with pytest.raises(tx.UsageError, match=r"trained seeker, not hider.*frozen_as=seeker"):
        train(*DOORS, frozen)
    assert tx.evaluate(seeker.dir, frozen, "groups.hider.frozen_as=seeker")["eval_return"] == 1
    both = train(*DOORS, f"start_from={seeker.dir}", "frames=64", "optim.lr=0")
    assert "did not train hider, which starts afresh" in capsys.readouterr().err
    assert both.metrics["entropy/seeker"].iloc[-1] < 0.2
    assert both.metrics["entropy/hider"].iloc[-1] == pytest.approx(np.log(3), abs=0.01)


def test_a_run_starts_from_the_weights_of_another(train):
    with parts_of_run() as first:
        trained = train(*DOORS)
    with parts_of_run() as second:
        train(*DOORS, f"start_from={trained.dir}", "optim.lr=0", "seed=1", "frames=64")
    torch.testing.assert_close(second.update.parameters, first.update.parameters, rtol=0, atol=0)
    with pytest.raises(tx.UsageError, match=r"needs groups.seeker.model.activation=tanh"):
        train(*DOORS, f"start_from={trained.dir}", "model.activation=relu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["groups.hidder.optim.lr=0"], "hider"),
        (["groups.hider.optim.rl=0"], r"In groups.hider.*optim.lr"),
        (["groups.hider.gamma=0.5"], "All groups share gamma"),
        (["groups.hider.player=last_door"], "random or module:function"),
        (["groups.hider.player=random", "groups.hider.optim.lr=0"], "no other setting"),
        (["groups.hider.player=random", "groups.seeker.player=random"], "none is left to learn"),
        (["groups.hider.player=builtins:str"], "gave a bad action"),
        (["groups.hider.frozen=nowhere"], "nowhere"),
        (["groups.hider.player=random", "self_play.pool=2"], "at least two agents"),
    ],
)
def test_a_mistake_about_a_group_is_named(train, settings, message):
    with pytest.raises(tx.UsageError, match=message):
        train(*DOORS, *settings)


TIC_TAC_TOE = ("env=pettingzoo", "env.id=classic/tictactoe-v3", "self_play.pool=3")


def test_self_play_learns_to_beat_random_moves(train):
    size = ("env.num_envs=16", "batch_size=128", "optim.lr=3e-3", "gamma=0.9", "eval.episodes=200")
    result = train("ippo", *TIC_TAC_TOE, *TINY_TEAMS["ippo"], *size, "frames=12000")
    # Random moves win 44% of games, and an illegal one would end a game within four moves.
    assert result.summary["eval_win_rate"] > 0.65
    assert result.metrics["episode_length"].min() >= 5
    rates = result.metrics[["win_rate", "draw_rate", "loss_rate"]].dropna()
    assert rates.sum(axis=1).tolist() == pytest.approx([1] * len(rates))
    assert len(rates) > 10


@pytest.mark.parametrize("recipe", ["ippo", "iql_marl"])
def test_self_play_resumes_with_its_pool(train, recipe):
    rhythm = ("self_play.snapshot_every=64", "self_play.swap_every=32", "log_every=0")
    constant = ["epsilon=0.5"] if recipe == "iql_marl" else []
    settings = (recipe, *TIC_TAC_TOE, *TINY_TEAMS[recipe], *rhythm, *constant, "compile=false")
    unbroken, split = train(*settings, "frames=448"), train(*settings, "frames=256")
    assert_same_run(train(recipe, f"resume={split.dir}", "frames=448").dir, unbroken.dir)


def test_the_rivals_moves_are_not_learned_from(train):
    settings = (*DOORS, "self_play.pool=1", "self_play.latest_share=0")
    with parts_of_run() as parts:
        train(*settings)
    seeker, hider = (view["collector", "mask"] for view in parts.source.collection.views.values())
    assert (seeker != hider).all()
    assert 0.25 < seeker.float().mean() < 0.75


def test_chosen_groups_are_the_sides(train):
    teams = ("env.kwargs.agents=4", "env.groups={red:[a_0,a_1],blue:[a_2,a_3]}")
    with parts_of_run() as parts:
        train(*DOORS, "env.id=team_tasks:Signs", *teams, "self_play.pool=1", "frames=64")
    assert parts.source.collection.self_play.rivalry.sides.tolist() == [1, 1, 0, 0]


def test_replay_holds_the_action_that_the_rival_played(train):
    task = ("env.id=team_tasks:Race", "self_play.pool=1", "self_play.latest_share=0", "frames=40")
    with parts_of_run() as parts:
        train("maddpg", *TINY_TEAMS["maddpg"], *task)
    stored = parts.source.buffer.sample(40)["agents"]
    paid = stored["action"] - 2 * stored["action"].flip(1)
    torch.testing.assert_close(stored["next", "reward"], paid)


def test_the_command_evaluates_a_run_against_another_player(train, capsys):
    result = train(*DOORS, "groups.hider.player=team_tasks:last_door")
    capsys.readouterr()
    assert command("eval", str(result.dir), "groups.hider.player=team_tasks:first_door") == 0
    assert capsys.readouterr().out.split()[:2] == ["eval_return", "0"]

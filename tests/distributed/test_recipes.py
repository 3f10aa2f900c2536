"""What the learner and its actors compute. The actors here run in this process."""

import itertools
import threading

import numpy as np
import pytest
import torch
from actor_tools import InProcess
from env_tools import play
from probes import Const
from recipe_cases import TINY, TINY_ACTORS, TINY_TEAMS, parts_of_run
from run_tools import slow

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.distributed import actor_collection
from torchrl_ext.envs import make_env
from torchrl_ext.envs.steppers import stepper_for

RECALL = ("env.id=probes:Recall", "eval.episodes=40", "gamma=0.9")


@pytest.fixture(autouse=True)
def transport(monkeypatch):
    made = InProcess(2)
    monkeypatch.setattr(actor_collection, "LocalProcesses", lambda count: made)
    return made


@pytest.fixture
def tiny(train):
    return lambda recipe, *overrides: train(recipe, *TINY_ACTORS[recipe], *overrides)


@pytest.mark.parametrize("recipe", ["apex", "impala", "sac_async"])
def test_learns_to_match_a_sign_with_weights_that_lag(tiny, recipe):
    result = tiny(recipe, "env.id=probes:Match", "gamma=0.5", "frames=1000")
    assert result.eval_return > 8
    assert result.metrics["policy_lag"].iloc[-1] == 1
    assert result.metrics["episode_length"].dropna().unique().tolist() == [10]


@pytest.mark.parametrize("recipe", [slow("apex"), "impala", slow("r2d2")])
def test_a_truncation_is_bootstrapped_and_no_illegal_action_is_taken(tiny, recipe):
    own = ["normalize.returns=false", "frames=6000"]
    if recipe != "impala":
        own = ["target_every=16", "frames=1500"]
    own += ["normalize.observations=false"]
    with parts_of_run() as parts:
        tiny(recipe, "env.id=probes:OneLegal", "gamma=0.9", "optim.lr={start:3e-2,end:0}", *own)
    view, loss = parts.source.collection.views["agent"][0], parts.learner.loss
    with torch.no_grad():
        if recipe == "impala":
            value = loss[1](view)["state_value"].mean().item()
        else:
            value = loss.value_network(view)["chosen_action_value"].mean().item()
    # 10, or under R2D2's rescaling √11 − 1 + 0.01. Without bootstrapping: 3.57, or 1.14.
    assert value == pytest.approx(2.327 if recipe == "r2d2" else 10, rel=0.03)


@pytest.mark.slow
def test_r2d2_recalls_a_cue_and_apex_cannot(tiny):
    assert tiny("r2d2", *RECALL, "frames=2000", "buffer.burn_in=1").eval_return == 1
    assert tiny("apex", *RECALL, "frames=2000").eval_return < 0.7


@pytest.mark.slow
def test_impala_recalls_a_cue_with_memory(tiny):
    assert tiny("impala", *RECALL, "model=gru", "frames=6000").eval_return == 1


@pytest.mark.parametrize(
    ("task", "best", "settings"),
    [
        slow("Signs", 10, ("vdn=true",)),
        ("Relay", 1, ()),
        slow("Signs", 10, ()),
    ],
)
def test_r2d2_learns_for_teams(tiny, task, best, settings):
    task = (f"env.id=team_tasks:{task}", "gamma=0.5", "frames=1200")
    assert tiny("r2d2", *task, *settings, "buffer.burn_in=0").eval_return == best


@pytest.mark.parametrize("sync", ["true", "false"])
def test_a_game_with_turns_and_self_play_reaches_the_actors(train, sync):
    task = ("env.id=team_tasks:Relay", "self_play.pool=2", "frames=640", "compile=false")
    where = ("collector=actors", f"collector.sync={sync}", "epochs=2")
    result = train("ippo", *TINY_TEAMS["ippo"], *task, *where)
    assert result.metrics["draw_rate"].iloc[-1] == 1
    assert result.metrics["episode_return"].iloc[-1] > 0.5


def test_each_copy_explores_at_its_own_rate(tiny):
    settings = ("env.id=probes:Const", "epsilon=0.8", "actor.epsilon_spread=9", "warmup_frames=0")
    size = ("rollout_steps=1500", "frames=1", "updates_per_frame=1e-9", "collector.sync=true")
    with parts_of_run() as parts:
        tiny("apex", *settings, *size, "compile=trace")
    view = parts.source.collection.views["agent"]
    greedy = parts.learner.actor(view.clone())["action_value"].argmax(-1, keepdim=True)
    rates = 2 * (view["action"] != greedy).float().mean((1, 2))
    assert rates.tolist() == pytest.approx([0.8, 0.8**4, 0.8**7, 0.8**10], abs=0.06)


def test_actors_set_the_first_priorities(tiny):
    task = ("env.id=probes:Const", "env.kwargs={length:4,ending:terminated}", "gamma=0.5")
    with parts_of_run() as parts:
        tiny("apex", *task, "frames=32", "buffer.alpha=1", "compile=trace")
    view, buffer = parts.source.collection.views["agent"].clone(), parts.source.buffer
    values = parts.learner.actor(view[0, :1].clone())["action_value"][0].detach()
    # Three steps of reward and then the best value, or the rewards up to the episode's end.
    targets = torch.tensor(2 * [1.75 + 0.125 * values.max(), 1.75, 1.5, 1])
    errors = (targets - values[view["action"][..., 0]]).abs()
    masses = buffer.sampler.state_dict()["tensors"][1][:32].reshape(2, 8, 2).permute(0, 2, 1)
    torch.testing.assert_close(masses.reshape(4, 8), errors, atol=1e-5, rtol=0)


def test_actors_get_the_target_network_too(tiny, transport):
    with parts_of_run() as parts:
        tiny("apex", "frames=160", "target_every=16", "compile=false")
    collection = parts.source.collection
    collection.collect()
    own, theirs = (
        each.appraiser.losses[0].target_value_network_params.to_dict()
        for each in (collection, transport.actors[0]._collection)
    )
    torch.testing.assert_close(theirs, own, rtol=0, atol=0)


def test_a_stalled_actor_holds_up_nobody_and_the_ratio_holds(tiny, transport):
    transport.stalled = {0}
    with parts_of_run() as parts:
        result = tiny("apex", "env.id=probes:Counter", "frames=320", "compile=false")
    assert result.summary["updates"] == (320 - 50) // 4
    assert transport.calls == 320 // 16 + 2, "each actor is at most one rollout ahead"
    view = parts.source.buffer.storage.get(torch.arange(300))["agent"]
    assert len(view["observation"][:, 0].unique()) == 2
    assert torch.equal(view["steps_to_next_obs"][:, 0], (5 - view["observation"][:, 2]).clamp(0, 3))


@pytest.mark.parametrize(("sync", "dying"), [("true", {1}), ("false", {0, 1})])
def test_actors_that_keep_dying_end_the_run(tiny, transport, sync, dying):
    transport.dying = dying
    with pytest.raises(tx.UsageError, match=r"Actor 1 died.*the run ends"):
        tiny("impala", f"collector.sync={sync}", "compile=false")


def test_a_resumed_run_keeps_the_links_between_rollouts(tiny):
    settings = ("env.id=probes:Counter", "env.kwargs.length=99", "compile=false")
    first = tiny("apex", *settings, "frames=96")
    with parts_of_run() as parts:
        tx.train("apex", f"resume={first.dir}", "frames=128")
    view = parts.source.buffer.storage.get(torch.arange(96))["agent"]
    assert torch.equal(
        view["steps_to_next_obs"][:, 0], (24 - view["observation"][:, 2]).clamp(0, 3)
    )


def test_prefetching_changes_no_uniform_sample(train):
    task = (*TINY["dqn"], "env.id=probes:Match", "frames=100", "compile=false")
    results = [train("dqn", *task, f"buffer.prefetch={count}") for count in (0, 2)]
    weights = [tx.load(result.dir).policy.state_dict() for result in results]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("apex", "collector.workers=3"), r"multiple of collector\.workers=3"),
        (("apex", "env.id=locked"), "cannot pickle"),
        (("apex", "ray.address=ray://head:10001"), "must be host:port"),
        (("r2d2", "buffer.n_step=3"), r"loss\.n_step"),
        (("r2d2", "vdn=true"), "several agents"),
        (("sac_async", "buffer=prioritized", "buffer.actor_priorities=true"), "td_error"),
    ],
)
def test_mistakes_are_named(train, overrides, message):
    lock = threading.Lock()
    tx.register_env("locked")(lambda: lock and Const())
    with pytest.raises(tx.UsageError, match=message):
        train(*overrides, "compile=false")


def test_a_seed_fixes_every_deal_of_hanabi_and_no_game_is_cut_off():
    pytest.importorskip("pyspiel")
    config = compose("r2d2", "preset=hanabi", "env.num_envs=4").env
    first, again = (play(make_env(config, 0), 12) for _ in range(2))
    np.testing.assert_equal(first, again)
    assert any(after["done",].any() for _, after in itertools.islice(first, 8))
    stepper = stepper_for(make_env(config, 0))
    stepper.reset()
    ended = 0
    for _ in range(60):  # The last legal move is a hint or else a discard, so the deck runs out.
        mask = stepper.now["agents", "action_mask"] * (np.arange(11) // 2 != 1)
        actions = {("agents", "action"): 10 - mask[..., ::-1].argmax(-1)}
        after, _ = stepper.step_and_reset(actions)
        assert not after["truncated",].any()
        ended += after["terminated",].sum()
    assert ended == 4


def test_actors_follow_a_curriculum_together_and_a_resumed_run_stays_in_its_lesson(tiny, transport):
    lessons = "env.curriculum.lessons=[{level:1,open:true},{level:2}]"
    task = ("env.id=skill_probes:Door", lessons, "env.curriculum.episodes=4", "compile=false")
    transport.stalled = {0}
    first = tiny("impala", *task, "frames=96")
    assert first.metrics["lessons_passed"].iloc[-1] == 1
    transport.stalled = {1}  # The other has never passed a lesson itself.
    with parts_of_run() as parts:
        last = tx.train("impala", f"resume={first.dir}", "frames=128").metrics.iloc[-1]
    assert (parts.source.collection.views["agent", "observation"] == 2).all()
    assert last[["lessons_passed", "success_rate"]].tolist() == [1, 0]

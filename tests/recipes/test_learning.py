"""Every recipe learns a tiny task, and learns the right values."""

import pytest
import torch
from recipe_cases import OFF_POLICY, TINY, TINY_ACTORS, TINY_TEAMS, parts_of_run
from run_tools import slow, slow_except

import torchrl_ext as tx
from torchrl_ext.config import recipe_names


def test_every_recipe_has_a_tiny_case():
    offline = {"bc", "td3_bc", "iql", "discrete_iql", "cql", "discrete_cql"}
    offline |= {"decision_transformer", "online_dt"}
    with_tests_of_their_own = {*offline, "gail", "dreamer", "bandit", "skills"}
    with_tests_of_their_own |= {"grpo", "expert_iteration"}
    assert set(recipe_names()) - with_tests_of_their_own == {*TINY, *TINY_ACTORS, *TINY_TEAMS}


@pytest.mark.parametrize("recipe", TINY)
def test_learns_to_match_a_sign(train, recipe):
    frames = 1000 if recipe == "crossq" else 500 if recipe in OFF_POLICY else 2000
    result = train(recipe, *TINY[recipe], "env.id=probes:Match", "gamma=0.5", f"frames={frames}")
    # The best is 10. Ignoring the sign earns 5.
    assert result.eval_return > 8
    assert "eager" not in (result.summary["compile"][name] for name in ("policy", "update"))


def learned_value(parts):
    loss, name = parts.learner.loss, parts.learner.actor.group.name
    view = parts.source.collection.views[name].reshape(-1)[:1].clone()
    with torch.no_grad():
        if hasattr(loss, "critic_network"):
            return loss.critic_network(view)["state_value"].item()
        if hasattr(loss, "value_network"):
            return loss.value_network(view)["chosen_action_value"].item()
        with loss.qvalue_network_params.data[0].to_module(loss.qvalue_network):
            return loss.qvalue_network(view)[loss.qvalue_network.out_keys[0]].mean().item()


def for_values(recipe):
    """Settings under which the fixed point is the plain discounted return, soon reached."""
    settings = [*TINY[recipe], "env.id=probes:Const", "gamma=0.9", "optim.lr={start:2e-2,end:0}"]
    if recipe in ("ppo", "a2c"):
        raw = ["normalize.returns=false", "normalize.observations=false"]
        return [*settings, *raw, "frames=6000"]
    if recipe in ("dqn", "rainbow"):
        return [*settings, "target_every=8", "frames=1500", "model.noisy=false"]
    settings += ["policy_delay=2", "updates_per_frame=2", "frames=450"]
    settings += [] if recipe == "crossq" else ["tau=0.5"]
    no_entropy = ["loss.alpha_init=1e-6", "loss.fixed_alpha=true"]
    return settings if recipe in ("td3", "ddpg") else [*settings, *no_entropy]


@pytest.mark.parametrize("recipe", slow_except(TINY, "ppo", "dqn", "sac", "td3"))
def test_a_truncation_is_bootstrapped(train, recipe):
    with parts_of_run() as parts:
        train(recipe, *for_values(recipe))
    assert learned_value(parts) == pytest.approx(10, abs=0.3)  # Without bootstrapping: 3.57.


@pytest.mark.parametrize("recipe", ["ppo", "dqn", *map(slow, ("rainbow", "sac", "td3"))])
def test_a_step_that_is_both_terminated_and_truncated_is_not(train, recipe):
    with parts_of_run() as parts:
        train(recipe, *for_values(recipe), "env.kwargs.ending=both", "env.kwargs.length=1")
    assert learned_value(parts) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("recipe", ["ppo", "a2c", "dqn", "rainbow", "discrete_sac"])
def test_no_illegal_action_in_warm_up_exploration_evaluation_or_after_loading(train, recipe):
    result = train(recipe, *TINY[recipe], "env.id=probes:OneLegal", "frames=200")
    assert result.eval_return == 5
    assert tx.load(result.dir).act([1.0], action_mask=[False, True]) == 1


RECALL = ("env.id=probes:Recall", "eval.episodes=40", "model.memory_size=16", "gamma=0.9")
SEQUENCES = ("model.sequence_length=4", "buffer.burn_in=1", "batch_size=64")


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("ppo", ("model=gru", "model.sequence_length=8", "frames=3000")),
        slow("ppo", ("model=lstm", "model.sequence_length=8", "frames=4000")),
        ("dqn", ("model=gru", *SEQUENCES, "frames=1000")),
        slow("sac", ("model=gru", *SEQUENCES, "frames=700", "loss.alpha_init=0.05", "tau=0.1")),
    ],
)
def test_memory_recalls_a_cue(train, recipe, settings):
    assert train(recipe, *TINY[recipe], *RECALL, *settings).eval_return == 1


def test_without_memory_the_cue_is_lost(train):
    assert train("ppo", *TINY["ppo"], *RECALL, "frames=3000").eval_return < 0.7


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("ppo", ("model=cnn", "frames=1000", "optim.lr=2e-3")),
        ("dqn", ("model=impala", "model.kwargs.widths=[4]", "frames=400", "optim.lr=2e-3")),
        slow("sac", ("frames=500", "optim.lr={start:1e-3,end:0}", "loss.alpha_init=0.2")),
    ],
)
def test_learns_from_pixels(train, recipe, settings):
    result = train(recipe, *TINY[recipe], "env.id=probes:Corner", "gamma=0.5", *settings)
    assert result.eval_return > 8


@pytest.mark.parametrize("recipe", ["mappo", "ippo"])
def test_agents_learn_to_reach_their_goals(train, recipe):
    task = ("env.id=navigation", "env.kwargs={n_agents:2,collisions:false}", "env.max_steps=30")
    size = ("env.num_envs=64", "rollout_steps=15", "batch_size=240", "eval.episodes=32")
    size += ("preset=vmas",)
    untrained = train(recipe, *task, *size, "frames=1", "optim.lr=0")
    assert untrained.eval_return < 0.2
    assert train(recipe, *task, *size, "frames=15000").eval_return > 1

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from model_probes import TINY, Mixed
from run_tools import assert_same_run, compiles, signalled_at, untimed_rows
from tensordict import TensorDict
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl_ext.sota.dreamer import dreamer

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.envs import Group
from torchrl_ext.models.dreamer import DreamerActor
from torchrl_ext.objectives.dreamer import actor_loss, drawn_evenly, model_loss

CONFIG = compose(*TINY)
VALUES = Group(Box(-9, 9, (2,)), Box(-1, 1, (1,)))
CHOICES = Group(Box(-9, 9, (2,)), Discrete(2))


def fix(head, outputs):
    with torch.no_grad():
        head[-1].weight.zero_()
        head[-1].bias.copy_(torch.as_tensor(outputs))


def sequences(group, share=(1 / 3,) * 3):
    torch.manual_seed(0)
    seen = torch.randn(2, 4, 2)
    action = torch.randint(2, (2, 3, 1)) if group is CHOICES else torch.randn(2, 3, 1)
    after = {"observation": seen[:, 1:].clone(), "reward": torch.randn(2, 3, 1)}
    after["terminated"] = torch.zeros(2, 3, 1, dtype=torch.bool)
    steps = {"observation": seen[:, :-1], "action": action, "share": torch.tensor([share] * 2)}
    return TensorDict({**steps, "next": after}, (2, 3))


def test_the_model_loss_by_hand():
    world = DreamerActor(VALUES, CONFIG.model).network
    fix(world.senses[0].decoder, [0.0, 0.0])
    fix(world.continuation, [math.log(3)])
    fix(world.prior.rnn_to_prior_projector, [0.0] * 16)
    seen = world.read(TensorDict({"observation": torch.tensor([[math.e - 1, 1 - math.e**2]])}, 1))
    step = {"seen0": seen[0], "latent": torch.zeros(1, 32), "reward": torch.ones(1, 1)}
    step |= {"posterior_logits": 100 * torch.eye(4)[None], "terminated": torch.tensor([[True]])}
    losses, _ = model_loss(world)(TensorDict({"next": step}, 1))
    # Four variables, each with 99.25% on one class, against a uniform prior.
    kl = 4 * (0.9925 * math.log(4 * 0.9925) + 3 * 0.0025 * math.log(4 * 0.0025))
    expected = {"reco": 1 + 4, "reward": math.log(63), "continue": math.log(4)}
    for name, value in (expected | {"dynamic": kl, "representation": 0.1 * kl}).items():
        assert losses[f"loss_model_{name}"].item() == pytest.approx(value, rel=1e-5)


def test_imagined_returns_by_hand():
    actor = DreamerActor(VALUES, CONFIG.model)
    world = actor.network
    for head, value in ((world.reward, 1.0), (actor.critic, 10.0)):
        fix(head, world.two_hot.encode(torch.tensor(value)).log().clamp_min(-100))
    fix(world.continuation, [0.0])
    loss = actor_loss(actor, 0.8, 0.5, "auto", imagination_horizon=2, entropy_bonus=0)
    losses, dreams = loss(TensorDict({"latent": torch.zeros(1, 32)}, 1))
    # A step discounts by 0.8 × 0.5. The last return is 1 + 0.4 × 10, the first 1 + 0.4 × 7.5.
    assert dreams["lambda_target"].flatten().tolist() == pytest.approx([4, 5])
    assert dreams["discount_weight"].flatten().tolist() == pytest.approx([0.5, 0.2])
    assert losses["loss_actor"].item() == pytest.approx(-(0.5 * 4 + 0.2 * 5) / 2)


@pytest.mark.parametrize("group", [VALUES, CHOICES])
def test_each_loss_reaches_only_its_own_network(group):
    learner = dreamer(group, CONFIG)
    actor = learner.actor
    for head in (actor.network.reward, actor.critic):
        torch.nn.init.normal_(head[-1].weight, std=0.01)
    losses = learner.loss(sequences(group))
    owners = {"model": actor.network, "actor": actor.behaviour, "value": actor.critic}
    for name in (name for name in losses if name.startswith("loss")):
        for owner, network in owners.items():
            gradients = torch.autograd.grad(
                losses[name], list(network.parameters()), retain_graph=True, allow_unused=True
            )
            assert any(g is not None for g in gradients) == (owner in name.split("_")[1]), name


def test_padding_changes_no_loss():
    learner, losses = dreamer(VALUES, CONFIG), []
    for padding in (0, 1):
        view = sequences(VALUES, share=(0.5, 0.5, 0))
        for key in ("action", *(("next", key) for key in view["next"].keys())):  # noqa: SIM118
            view[key][:, 2] = padding
        losses.append({name: value.item() for name, value in learner.loss(view).items()})
    assert losses[0] == losses[1]


def test_rows_are_drawn_by_their_weights():
    for seed in range(20):
        torch.manual_seed(seed)
        assert drawn_evenly(torch.tensor([0, 1.0, 0, 3, 0]), 4).tolist() == [1, 3, 3, 3]


def test_acting_step_by_step_follows_the_latents_of_training():
    actor, view = DreamerActor(VALUES, CONFIG.model), sequences(VALUES)
    world, memory, actions, beliefs = actor.network, torch.ones(2, 16), [], []
    with set_exploration_type(ExplorationType.DETERMINISTIC):
        for t in range(3):
            step = view[:, t].select("observation").set("memory", memory)
            step = actor(step.set("is_init", torch.full((2, 1), t == 0)))
            memory = step["next", "memory"]
            actions.append(step["action"])
            beliefs.append(memory)
    latents, _ = world.observe(world.read_sequences(view), torch.stack(actions, 1), draw=False)
    torch.testing.assert_close(world.split(latents)[0][:, 1:], torch.stack(beliefs, 1))


@pytest.mark.parametrize(
    ("task", "value"),
    [
        ("env.id=probes:Const env.kwargs.length=2 frames=300", 2),  # A time limit bootstraps.
        ("env.id=model_probes:Coin frames=700", 4 / 3),  # Long episodes must not count more.
    ],
)
def test_the_value_of_a_constant_reward(train, task, value):
    result = train(*TINY, *task.split(), "log_every=120")
    assert result.metrics["imagined_return"].iloc[-1] == pytest.approx(value, abs=0.08)


def test_it_learns_a_choice_as_one_graph(train):
    result = train(*TINY, "env.id=probes:Match", "frames=600", "compile=trace")
    assert result.summary["compile"]["update"] == "traced"
    agent, state = tx.load(result.dir), torch.get_rng_state()
    assert [agent.act(np.float32([sign])) for sign in (-1, 1, 1, -1)] == [0, 1, 1, 0]
    assert torch.equal(state, torch.get_rng_state())


def test_it_learns_a_value_through_the_dynamics(train):
    assert train(*TINY, "env.id=model_probes:Lean", "frames=500").eval_return > 9


def test_its_loss_falls_on_pixels_and_it_shows_what_it_imagines(train):
    result = train(*TINY, "env.id=probes:Corner", "frames=240", "log_every=40")
    losses = result.metrics["loss_model_reco"].dropna()
    assert losses.iloc[-1] < losses.iloc[0] / 3
    # Nothing tells which corner is lit next, so that part of the picture must stay wrong.
    assert 0.01 < result.metrics["open_loop_error"].iloc[-1] < 0.15
    assert (result.dir / "imagination.png").read_bytes().startswith(b"\x89PNG")


def test_a_resumed_run_is_the_same_run_however_often_it_looks(train):
    run = (*TINY, "env.id=model_probes:Mixed", "frames=64", "model.blocks=2")
    whole = train(*run, "eval.every=48")
    with signalled_at(52):
        train(*run, "out=parts")
    parts = tx.train("dreamer", "resume=parts")
    assert_same_run(whole.dir, parts.dir)
    errors = [untimed_rows(each.dir)[-1]["open_loop_error"] for each in (whole, parts)]
    assert errors[0] == errors[1]
    env = Mixed()
    assert env.action_space.contains(tx.load(parts.dir).act(env.reset(seed=0)[0]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("env.id=probes:OneLegal", "action masks"),
        ("env.id=probes:Const imagination.gradient=dynamics", "needs imagination.gradient=reinf"),
        ("model.blocks=5", "must divide model.memory_size=16"),
        ("model.memory=lstm", "needs model.memory=gru"),
        ("imagination.horizon=0", "imagination.horizon must be"),
    ],
)
def test_what_it_cannot_serve_is_refused(train, settings, message):
    with pytest.raises(tx.UsageError, match=message):
        train(*TINY, *settings.split())


@pytest.mark.slow
def test_its_model_remembers_a_cue_from_the_first_observation(train):
    task = ("env.id=model_probes:Echo", "model.sequence_length=5", "batch_size=80", "frames=2400")
    # A model that forgot would expect half of the last reward: an error of 0.5 in three steps.
    assert train(*TINY, *task, "optim.lr=1e-2").summary["open_loop_reward_error"] < 0.05


@pytest.mark.slow
@compiles
def test_it_compiles(train):
    result = train(*TINY, "env.id=probes:Match", "frames=600", "compile=true")
    assert result.summary["compile"]["update"] == "compiled"
    assert result.eval_return > 8.5


@pytest.mark.slow
def test_it_exports_with_its_belief(train):
    result = train(*TINY, "env.id=model_probes:Mixed", "frames=48")
    assert tx.export(result.dir).stat().st_size

"""The offline losses against values worked by hand, on networks that give constants."""

import importlib
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import TensorDict
from torchrl import objectives
from torchrl.modules import set_recurrent_mode

from torchrl_ext.config import compose
from torchrl_ext.data.offline import progress_columns
from torchrl_ext.datasets.dataset import episode_columns
from torchrl_ext.envs import Group
from torchrl_ext.graph import Compiler
from torchrl_ext.models import ActionLayout
from torchrl_ext.training import Update

VALUE, CHOICE = Box(-1, 1, (1,)), Discrete(2)
LOG_NORMAL = -math.log(2 * math.pi) / 2


def learner_of(recipe, actions, *overrides):
    cfg = compose(recipe, "optim.lr=0", "model.hidden=[4]", *overrides)
    cfg.gamma = 0.9
    build = getattr(importlib.import_module(cfg.script), recipe)
    return build(Group(Box(-1, 1, (1,)), actions), cfg)


def fix(loss, **outputs):
    """Make each of the loss's sets of weights give a constant."""
    for name, constant in outputs.items():
        for key, weight in getattr(loss, f"{name}_network_params").data.items(True, True):
            if key[-2] == "head":
                weight.copy_(torch.tensor(constant if key[-1] == "bias" else 0.0))


def batch_of(action, terminated=False, rows=2):
    flag, seen = torch.full((rows, 1), terminated), torch.linspace(-1, 1, rows)[:, None]
    after = {"observation": -seen, "reward": torch.ones(rows, 1), "terminated": flag}
    after["done"] = torch.ones_like(flag)
    view = {"observation": seen, "action": torch.full((rows, 1), action), "next": after}
    return TensorDict(view, rows)


def figures(learner, *batch):
    return Update([learner], Compiler(False))(TensorDict({"agent": batch_of(*batch)}, 2))


# The critics give 2 and 3, and the target is 1 + 0.9 × 1 after a time limit and 1 after an ending.
ENDINGS = [(False, 0.1**2 + 1.1**2), (True, 1**2 + 2**2)]


@pytest.mark.parametrize(("terminated", "error"), ENDINGS)
def test_iql(terminated, error):
    learner = learner_of("iql", VALUE, "loss.expectile=0.7", "loss.temperature=2")
    fix(learner.loss, actor=[0.0], qvalue=[[2.0], [3.0]], target_qvalue=[[4.0], [1.5]], value=[1.0])
    got = figures(learner, 0.5, terminated)
    assert got["loss_value"] == pytest.approx(0.7 * 0.5**2)
    assert got["loss_actor"] == pytest.approx(math.exp(2 * 0.5) * (0.5**2 / 2 - LOG_NORMAL))
    assert got["loss_qvalue"] == pytest.approx(error)


@pytest.mark.parametrize(("terminated", "error"), ENDINGS)
def test_discrete_iql(terminated, error):
    learner = learner_of("discrete_iql", CHOICE, "loss.expectile=0.7", "loss.temperature=2")
    fix(learner.loss, qvalue=[[9.0, 2.0], [9.0, 3.0]], target_qvalue=[[9.0, 0.5], [-9.0, 4.0]])
    fix(learner.loss, actor=[0.0, 0.0], value=[1.0])
    got = figures(learner, 1, terminated)
    assert got["loss_value"] == pytest.approx(0.3 * 0.5**2)
    assert got["loss_actor"] == pytest.approx(math.exp(2 * -0.5) * math.log(2))
    assert got["loss_qvalue"] == pytest.approx(error)


@pytest.mark.parametrize(("terminated", "error"), ENDINGS)
def test_td3_bc(terminated, error):
    learner = learner_of("td3_bc", VALUE, "policy_delay=1", "loss.alpha=2.5")
    fix(learner.loss, actor=[0.0], qvalue=[[2.0], [3.0]], target_qvalue=[[4.0], [1.0]])
    got = figures(learner, 0.5, terminated)
    assert got["loss_qvalue"] == pytest.approx(error)
    assert (got["loss_bc"], got["loss_actor"]) == pytest.approx((0.5**2, -2.5 * 2 / 2))


def test_td3_bc_does_not_clone_padding():
    learner = learner_of("td3_bc", VALUE, "policy_delay=1")
    fix(learner.loss, actor=[0.0])
    batch = batch_of(0.5).set(("collector", "mask"), torch.tensor([True, False]))
    batch["action"][1] = 1
    got = Update([learner], Compiler(False))(TensorDict({"agent": batch}, 2))
    assert got["loss_bc"] == pytest.approx(0.5**2)


@pytest.mark.parametrize(("terminated", "error"), ENDINGS)
def test_cql(terminated, error):
    torch.manual_seed(0)
    learner = learner_of("cql", VALUE, "loss.num_random=2000", "loss.min_q_weight=5")
    fix(learner.loss, actor=[0.0, 0.0], qvalue=[[2.0], [3.0]], target_qvalue=[[4.0], [1.0]])
    got = figures(learner, 0.5, terminated)
    assert got["loss_qvalue"] == pytest.approx(error)
    # With a constant Q, each of the 6,000 draws estimates the length of [-1, 1].
    assert got["loss_cql"] == pytest.approx(2 * 5 * math.log(6000 * 2), rel=0.005)


@pytest.mark.parametrize("lagrange", [False, True])
def test_cql_penalty_and_its_gradient_match_torchrls_on_average(lagrange):
    torch.manual_seed(0)
    loss = learner_of("cql", VALUE, f"loss.with_lagrange={lagrange}", "loss.temperature=0.5").loss
    for weights in (loss.actor_network_params, loss.qvalue_network_params):
        weights.data.apply_(lambda weight: weight * 1.5)
    found = []
    for kind in (type(loss), objectives.CQLLoss):
        loss.q_loss(batch := batch_of(0.5, rows=5000))
        penalty, _ = kind.cql_loss(loss, batch)
        weights = list(loss.qvalue_network_params.values(True, True))
        found.append([penalty, *torch.autograd.grad(penalty, weights)])
    torch.testing.assert_close(*found, rtol=0.02, atol=0.03)


def test_cqls_best_next_value_is_torchrls_and_keeps_a_sequences_time():
    torch.manual_seed(0)
    settings = ("loss.max_q_backup=true", "loss.num_random=3000")
    loss, batch = learner_of("cql", VALUE, *settings).loss, batch_of(0.5)
    given = (loss._alpha, loss.actor_network_params, loss.target_qvalue_network_params)
    found = [kind._get_value_v(loss, batch.copy(), *given) for kind in type(loss).__mro__[:2]]
    torch.testing.assert_close(*found, rtol=0, atol=1e-3)

    errors = []  # With a policy of no width, the best draw is as good as any.
    for best in (True, False):
        torch.manual_seed(0)
        loss = learner_of("cql", VALUE, "model=gru", f"loss.max_q_backup={best}").loss
        fix(loss, actor=[0.3, -20.0])
        with set_recurrent_mode(True):
            errors.append(loss.q_loss(batch_of(0.5, rows=3).unsqueeze(0))[1]["td_error"])
    torch.testing.assert_close(*errors)


@pytest.mark.parametrize(("terminated", "target"), [(False, 1 + 0.9 * 5), (True, 1)])
def test_discrete_cql(terminated, target):
    learner = learner_of("discrete_cql", CHOICE, "loss.min_q_weight=3", "loss.loss_function=l2")
    fix(learner.loss, value=[2.0, 3.0], target_value=[4.0, 5.0])
    got = figures(learner, 0, terminated)
    assert got["loss"] == pytest.approx((2 - target) ** 2)
    assert got["loss_cql"] == pytest.approx(3 * math.log(1 + math.e))


def test_online_dt_on_a_padded_sequence():
    learner = learner_of("online_dt", VALUE, "loss.alpha_init=0.1")
    torch.nn.init.zeros_(learner.actor.head.weight)
    learner.actor.head.bias.data = torch.tensor([0.0, math.log(2)])
    batch = batch_of(1.0).unsqueeze(0)
    batch["action"][0, 1] = 99
    batch["collector", "mask"] = torch.tensor([[True, False]])
    batch["return_to_go"] = batch["episode_length"] = torch.zeros(1, 2, 1)
    got, entropy = learner.loss(batch), 0.5 - LOG_NORMAL + math.log(2)
    assert got["loss_log_likelihood"].item() == pytest.approx(1 / 8 - LOG_NORMAL + math.log(2))
    assert got["loss_entropy"].item() == pytest.approx(-0.1 * entropy)
    assert got["loss_alpha"].item() == pytest.approx(0.1 * (entropy + 1))


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=4), min_size=1, max_size=4))
def test_a_return_to_go_ends_with_its_episode(episodes):
    columns = episode_columns(np.array(list(map(len, episodes))), np.zeros(len(episodes), bool))
    columns["next", "reward"] = np.concatenate(episodes, dtype=np.float32)[:, None]
    got = progress_columns(columns)
    wanted = [(step, sum(rewards[step:])) for rewards in episodes for step in range(len(rewards))]
    assert list(zip(got["episode_length",].flat, got["return_to_go",].flat, strict=True)) == wanted


def test_an_envs_action_in_the_actors_units():
    layout = ActionLayout(Group(VALUE, Dict(a=Box(0, 4, (2,)), b=MultiDiscrete([2, 3]))))
    actions = {("action", "a"): torch.tensor([[1.0, 4.0]]), ("action", "b"): torch.tensor([[1, 2]])}
    action = layout.from_env(actions)
    assert action.tolist() == [[1, 2, -0.5, 1]]
    assert layout.features(action).tolist() == [[0, 1, 0, 0, 1, -0.5, 1]]
    torch.testing.assert_close(layout.to_env(action), actions)

import math

import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torchrl.modules import set_recurrent_mode
from torchrl.objectives import HardUpdate
from torchrl.objectives.value.functional import vtrace_advantage_estimate

from torchrl_ext.config import compose
from torchrl_ext.data.buffer import TransitionBuffer
from torchrl_ext.data.samplers import PrioritizedSampler, UniformSampler
from torchrl_ext.data.storage import TransitionStorage
from torchrl_ext.envs import Group
from torchrl_ext.envs.groups import MASK
from torchrl_ext.models import Mixer, QActor, StochasticActor, ValueCritic
from torchrl_ext.objectives import DQNLoss, R2D2Loss, VTrace

LINEAR = compose("impala", "model.hidden=[]").model
SPACES = spaces.Box(0, 100, (1,)), spaces.Discrete(2)


def outputting(module, weight):
    """Each of its outputs becomes `weight` times the observation."""
    head = module.network.trunks[0].head
    head.weight.data.fill_(weight)
    head.bias.data.zero_()
    return module


def view_of(value, next_value, reward, done=False, terminated=False):
    value, next_value, reward, done, terminated = (
        torch.atleast_2d(column).unsqueeze(-1)
        for column in torch.broadcast_tensors(
            *map(torch.as_tensor, (value, next_value, reward, done, terminated))
        )
    )
    following = {"observation": next_value, "reward": reward, "done": done}
    view = {"observation": value, "action": torch.zeros_like(value).long(), "next": following}
    return TensorDict(view, value.shape[:2]).set(("next", "terminated"), terminated)


def vtrace(view, acted_with, gamma, **options):
    """The learner's policy gives each action a probability of one half."""
    actor = outputting(StochasticActor(Group(*SPACES), LINEAR), 0)
    critic = outputting(ValueCritic(Group(*SPACES), LINEAR), 1)
    view["action_log_prob"] = torch.as_tensor(acted_with).log().reshape(view.shape)
    return VTrace(actor, critic, gamma, 1.0, **options)(view)


def test_vtrace_worked_by_hand_skips_a_row_that_is_not_the_agents():
    view = view_of([2.0, 9, 4], [4.0, 9, 8], [1.0, 9, 3])
    view[MASK] = torch.tensor([[True, False, True]])
    # The errors are 1 and 3. The ratios are 0.5, and 2, which is cut to 1.
    result = vtrace(view, [1, 0.1, 0.25], 0.5)
    assert result["value_target"].flatten()[::2].tolist() == pytest.approx([2 + 1.25, 4 + 3])
    assert result["advantage"].flatten()[::2].tolist() == pytest.approx([0.5 * (1 + 1.5), 3])


def test_vtrace_does_not_see_past_a_truncation():
    values = [1.0, 1, 100, 100]
    view = view_of(values, values, 0.0, [False, True, False, False])
    assert not vtrace(view, [0.5] * 4, 1.0)["advantage"].any()


def test_vtrace_equals_torchrls():
    torch.manual_seed(0)
    values, reward, acted_with = torch.rand(3, 4, 21)
    done = torch.rand(4, 20) < 0.2
    view = view_of(values[:, :-1], values[:, 1:], reward[:, 1:], done, done)
    result = vtrace(view, acted_with[:, 1:], 0.9, max_rho=1.5, max_c=0.8)
    old, following = view["action_log_prob"].unsqueeze(-1), view["next"]
    expected = vtrace_advantage_estimate(
        0.9,
        torch.full_like(old, math.log(0.5)),
        old,
        view["observation"],
        *(following[key] for key in ("observation", "reward", "done", "terminated")),
        rho_thresh=1.5,
        c_thresh=0.8,
    )
    torch.testing.assert_close((result["advantage"], result["value_target"]), expected)


def r2d2(view, agents=(), vdn=False, **options):
    group = Group(*SPACES, agents=agents)
    mixer = Mixer(group, LINEAR, "vdn", 0) if vdn else None
    options = {"n_step": 3, "max_share": 0.9, "rescale": False} | options
    actor = outputting(QActor(group, LINEAR), 1)
    loss = R2D2Loss(actor, mixer, action_space="categorical", loss_function="l2", **options)
    loss.make_value_estimator(gamma=0.5)
    HardUpdate(loss)
    return {name: value.tolist() for name, value in loss(view).items()}


@pytest.mark.parametrize(
    ("terminated", "targets"),
    [(True, [2.75 + 3.75, 4.5, 5, 4]), (False, [2.75 + 3.75, 4.5 + 5, 5 + 10, 4 + 20])],
)
def test_r2d2s_targets_and_priority(terminated, targets):
    """Rewards 1, 2, 3, 4 and V(s_t) = 10 t, where the network gives the steps themselves 0."""
    last = torch.arange(4) == 3
    result = r2d2(view_of(0.0, [10.0, 20, 30, 40], [1.0, 2, 3, 4], last, last & terminated))
    assert result["loss"] == pytest.approx(sum(target**2 for target in targets) / 4)
    assert result["td_error"] == pytest.approx([0.9 * max(targets) + 0.1 * sum(targets) / 4])


def test_r2d2_skips_burn_in_and_the_turns_of_others():
    view = view_of([7.0, 0, 7, 0], [7.0, 7, 7, 8], [7.0, 1, 7, 2])
    view[MASK] = torch.tensor([[False, True, False, True]])
    # The targets are 1 + 0.5 * 6, and 2 + 0.5 * 8.
    assert r2d2(view) == {"loss": 26, "td_error": [pytest.approx(5.9)]}


@pytest.mark.parametrize("agents", [(), ("a", "b")])
def test_r2d2s_burn_in_warms_the_memory_and_gets_no_gradient(agents):
    torch.manual_seed(0)
    actor = QActor(Group(*SPACES, agents=agents), compose("r2d2").model)
    loss = R2D2Loss(actor, None, n_step=1, max_share=0, rescale=False, action_space="categorical")
    loss.make_value_estimator(gamma=0.5)
    HardUpdate(loss)
    view = view_of(torch.ones(2, 4), 1.0, 1.0)
    if agents:
        view = view.apply(lambda column: torch.stack([column, column], -2))
    # The second sequence starts its episode, so all of its steps count.
    view[MASK] = torch.tensor([[False, False, False, True], [True, False, False, True]])
    observed = view["observation"] = view["observation"].clone().requires_grad_()
    with set_recurrent_mode(True):
        result = loss(view)
        (gradient,) = torch.autograd.grad(result["loss"], observed)
        observed.detach()[0, 0] = 50
        assert loss(view)["td_error"][0] != result["td_error"][0]
    assert gradient.flatten(2).any(-1).tolist() == [[False, False, False, True], [True] * 4]


def test_r2d2_rescales_values():
    # h(8) = 3 - 1 + 0.008. The target is h(11 + 0.5 * 8) = 4 - 1 + 0.015.
    result = r2d2(view_of([0.0], [2.008], [11.0]), rescale=True)
    assert result["td_error"] == pytest.approx([3.015], abs=1e-4)


def test_r2d2_weights_sequences():
    view = view_of([[0.0], [0]], 0.0, [[1.0], [4]]).set("priority_weight", [[1.0], [0.5]])
    assert r2d2(view)["loss"] == pytest.approx((1 + 0.5 * 16) / 1.5)


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_step_of_a_short_episode_counts_like_any_other_in_sequences(prioritized):
    """Episodes of one step and of seven. Only the lone step has an error, of 1."""
    torch.manual_seed(0)
    group, step = Group(*SPACES), torch.arange(8)
    view = view_of(0.0, 0.0, (step == 0).float()).set("is_init", (step < 2).reshape(1, 8, 1))
    sampler = PrioritizedSampler(8, alpha=1, beta=1) if prioritized else UniformSampler()
    buffer = TransitionBuffer(TransitionStorage([group], 8, 1), sampler, 20_000, length=4)
    buffer.extend(TensorDict({"agent": view}, view.shape), priorities=8.0 - step[None])
    loss = DQNLoss(outputting(QActor(group, LINEAR), 0), action_space="categorical")
    loss.make_value_estimator(gamma=0.5)
    HardUpdate(loss)
    assert loss(buffer.sample()["agent"])["loss"].item() == pytest.approx(1 / 8, abs=0.01)


@pytest.mark.parametrize(("vdn", "loss"), [(False, (4**2 + 5**2) / 2), (True, 5**2)])
def test_r2d2_learns_each_agents_value_or_their_sum(vdn, loss):
    # Alone: 4 + 0.5 * 2 against 1, and 4 + 0.5 * 6 against 2. Together: 4 + 0.5 * 8 against 3.
    view = view_of([1.0, 2], [2.0, 6], 4.0).unsqueeze(0)
    view.batch_size = (1, 1)
    assert r2d2(view, ("a", "b"), vdn)["loss"] == pytest.approx(loss)

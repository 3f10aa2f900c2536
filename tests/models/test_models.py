import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from tensordict import TensorDict
from torch import nn
from torchrl.envs import ExplorationType, set_exploration_type
from torchrl.modules import set_recurrent_mode

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.envs import Group
from torchrl_ext.models import (
    ActionLayout,
    Network,
    QActor,
    SquashedGaussianActor,
    StochasticActor,
    ValueCritic,
)
from torchrl_ext.models.layers import BatchRenorm, Dropout, NoisyLinear
from torchrl_ext.models.memory import Memory
from torchrl_ext.models.normalizer import RunningMoments

BOX, PAIR = spaces.Box(-1, 1, (3,)), spaces.Discrete(2)
MODEL = dict(compose("ppo", "model.hidden=[8]", "model.memory_size=4").model)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def team(size):
    return Group(BOX, PAIR, "agents", tuple(f"agent_{i}" for i in range(size)))


@pytest.mark.parametrize(("sizes", "count"), [([5, 5], 25), ([3, 5], 15)])
def test_a_uniform_multi_discrete_action_has_one_log_probability_per_copy(sizes, count):
    actor = StochasticActor(Group(BOX, spaces.MultiDiscrete(sizes)), MODEL)
    view = TensorDict(observation=torch.zeros(2, 3), batch_size=2)
    assert actor(view)["action_log_prob"].tolist() == pytest.approx([-math.log(count)] * 2)
    assert actor.get_dist(view).entropy().tolist() == pytest.approx([math.log(count)] * 2)


def test_samples_follow_the_masked_probabilities():
    actor = StochasticActor(Group(BOX, spaces.Discrete(3), masked=True), MODEL)
    actor.network.trunks[0].head.bias.data = torch.tensor([1.0, 100, 3]).log()
    view = TensorDict(observation=torch.zeros(3), action_mask=torch.tensor([True, False, True]))
    shares = actor(view.expand(20_000))["action"].flatten().bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.25, 0, 0.75], abs=0.01)


def test_a_saturated_squashed_action_is_scored_before_the_squash():
    actor = SquashedGaussianActor(Group(BOX, spaces.Box(-1, 1, (1,))), MODEL)
    actor.network.trunks[0].head.bias.data = torch.tensor([15, math.log(0.1)])
    distribution = actor.get_dist(TensorDict(observation=torch.zeros(1, 3), batch_size=1))
    torch.manual_seed(1)
    noise = torch.randn(1).item()
    torch.manual_seed(1)
    normal = -(noise**2) / 2 - math.log(0.1 * math.sqrt(2 * math.pi))
    slope = math.log(4) - 2 * (15 + 0.1 * noise)  # of tanh, this far out
    assert distribution.rsample_and_log_prob()[1].item() == pytest.approx(normal - slope, abs=1e-3)


def test_actions_are_scaled_to_finite_bounds_and_clipped_to_all():
    space = spaces.Box(
        np.array([0, 0, -np.inf]), np.array([1000, np.inf, np.inf]), dtype=np.float64
    )
    action = ActionLayout(Group(BOX, space)).to_env(torch.tensor([[0.5, -3, -3], [2, 7, 7]]))
    assert action["action",].tolist() == [[750, 0, -3], [1000, 7, 7]]


def test_a_dueling_head_centres_its_advantages():
    actor = QActor(Group(BOX, PAIR), MODEL, dueling=True)
    for stream, bias in zip(actor.network.trunks[0].head.streams, ([10.0], [1.0, 3]), strict=True):
        stream[-1].weight.data.zero_()
        stream[-1].bias.data = torch.tensor(bias)
    view = actor(TensorDict(observation=torch.zeros(1, 3), batch_size=1))
    assert view["action_value"].tolist() == [[9, 11]]


@pytest.mark.parametrize(("kind", "cell"), [("gru", nn.GRUCell), ("lstm", nn.LSTMCell)])
def test_memory_equals_torchs_cell(kind, cell):
    memory, theirs = Memory(kind, 3, 4), cell(3, 4)
    theirs.weight_ih, theirs.bias_ih = memory.from_input.parameters()
    theirs.weight_hh, theirs.bias_hh = memory.from_state.parameters()
    inputs, state = torch.randn(2, 3), torch.randn(2, memory.state_size)
    expected = (
        theirs(inputs, state) if kind == "gru" else torch.cat(theirs(inputs, state.chunk(2, 1)), 1)
    )
    torch.testing.assert_close(memory(inputs[None], state)[0], expected)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize(
    ("group", "shared", "centralized"),
    [
        (Group(BOX, PAIR), True, False),
        *((team(3), s, c) for s in (True, False) for c in (True, False)),
    ],
)
def test_a_sequence_equals_its_steps_across_a_reset(kind, group, shared, centralized):
    config = MODEL | {"memory": kind, "share_params": shared}
    network = Network(group, config, 2, centralized=centralized)
    is_init = torch.zeros(2, 6, *group.shape, 1, dtype=torch.bool)
    is_init[0, 3] = True
    view = TensorDict(
        observation=torch.randn(2, 6, *group.shape, 3), is_init=is_init, batch_size=(2, 6)
    )
    state, outputs = torch.zeros(2, *network.memory_shape), []
    for step in view.unbind(1):
        outputs.append(network(step.set("memory", state)))
        state = step["next", "memory"]
    with set_recurrent_mode(True):
        torch.testing.assert_close(network(view), torch.stack(outputs, 1))
        torch.testing.assert_close(network(view[:1, 3:]), torch.stack(outputs, 1)[:1, 3:])


def test_memory_values_the_next_steps_as_if_it_had_seen_the_first():
    network = Network(Group(BOX, PAIR), MODEL | {"memory": "gru"}, 2)
    view = TensorDict(
        observation=torch.randn(2, 6, 3), memory=torch.randn(2, 6, 4), batch_size=(2, 6)
    )
    following = view[:, 1:].exclude("memory").set("previous", view[:, :-1])
    with set_recurrent_mode(True):
        torch.testing.assert_close(network(following), network(view)[:, 1:])


@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("centralized", [True, False])
def test_only_a_centralized_critic_sees_other_agents(centralized, shared):
    critic = ValueCritic(team(3), MODEL | {"share_params": shared}, centralized=centralized)
    observation = torch.randn(1, 3, 3, requires_grad=True)
    critic(TensorDict(observation=observation, batch_size=1))["state_value"][0, 1].backward()
    assert observation.grad[0].any(-1).tolist() == [centralized, True, centralized]


@tx.register_model("row_sums")
class RowSums(nn.Module):
    def __init__(self, in_shape, scale=1):
        super().__init__()
        self.scale = scale

    def forward(self, inputs):
        return self.scale * inputs.sum(-1).flatten(1)


def test_each_key_gets_its_own_encoder():
    parts = {
        "grid": spaces.Box(0, 9, (2, 3)),
        "kind": spaces.Discrete(3),
        "photo": spaces.Box(0, 255, (8, 8, 3), np.uint8),
    }
    config = MODEL | {"encoders": {"grid": "row_sums"}}
    encoder = Network(Group(spaces.Dict(parts), PAIR), config, 1).trunks[0].encoder
    features = encoder(
        [torch.ones(1, 2, 3), torch.tensor([2]), torch.zeros(1, 8, 8, 3, dtype=torch.uint8)]
    )
    assert features[0, :5].tolist() == [3, 3, 0, 0, 1]
    assert features.shape == (1, 5 + 128)
    with pytest.raises(tx.UsageError, match=r"'gird'\. Did you mean 'grid'"):
        Network(Group(spaces.Dict(parts), PAIR), MODEL | {"encoders": {"gird": "mlp"}}, 1)


def test_a_users_model_gets_the_image_channels_first_and_scaled():
    group = Group(spaces.Box(0, 255, (8, 10, 3), np.uint8), PAIR)
    encoder = (
        Network(group, MODEL | {"id": "row_sums", "kwargs": {"scale": 2}}, 1).trunks[0].encoder
    )
    features = encoder([torch.full((1, 8, 10, 3), 255, dtype=torch.uint8)])
    torch.testing.assert_close(features, torch.full((1, 3 * 8), 20.0))


@pytest.mark.parametrize(("name", "weights"), [("cnn", 1_684_128), ("impala", 1_089_232)])
def test_atari_networks_have_their_papers_sizes(name, weights):
    group = Group(spaces.Box(0, 255, (4, 84, 84), np.uint8), PAIR)
    encoder = Network(group, MODEL | {"id": name}, 1).trunks[0].encoder
    assert sum(parameter.numel() for parameter in encoder.parameters()) == weights


def test_noise_is_off_only_in_evaluation_and_its_width_learns():
    layer, inputs = NoisyLinear(3, 2), torch.ones(1, 3)
    layer(inputs).sum().backward()
    assert layer.weight_sigma.grad.all()
    layer.eval()
    assert torch.equal(layer(inputs), layer(inputs))
    with set_exploration_type(ExplorationType.RANDOM):
        assert not torch.equal(layer(inputs), layer(inputs))


def test_batch_renorm_matches_its_running_statistics_long_after_warm_up():
    layer, inputs = BatchRenorm(1), torch.tensor([[0.0], [3.0]])
    layer.warmup_steps, layer.momentum = 2, 0.0
    for _ in range(10):
        outputs = layer(inputs)
    torch.testing.assert_close(outputs, layer.eval()(inputs))


def test_running_moments_equal_those_of_all_the_data():
    moments, values = RunningMoments((2,)), 1000 + 50 * torch.randn(100, 2, dtype=torch.float64)
    for part in values.split([1, 9, 90]):
        moments.update(part)
    torch.testing.assert_close(
        (moments.variance, moments.mean), torch.var_mean(values, 0, correction=0)
    )


def test_rare_dropout_keeps_its_chance_and_the_mean():
    outputs = torch.stack([Dropout(0.05)(torch.ones(100, 100)) for _ in range(20)])
    assert (outputs == 0).float().mean().item() == pytest.approx(0.05, abs=0.001)
    assert outputs.mean().item() == pytest.approx(1, abs=0.001)
    assert (outputs[0] != outputs[1]).any()

"""Models over sets of agents, and every model as an actor and as a centralised critic."""

import pytest
import torch
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st
from recipe_cases import TINY_TEAMS
from tensordict import TensorDict

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.envs import Group
from torchrl_ext.models import Mixer, ValueCritic
from torchrl_ext.models.team_models import DeepSets, GraphNetwork

PLACED = ("model=gnn", "model.position=[0,1]")
SET_MODELS = {
    "deepsets": ("model=deepsets",),
    "attention": ("model=attention",),
    "full": ("model=gnn",),
    "radius": (*PLACED, "model.kwargs={topology:radius,radius:1.5}"),
    "nearest": (*PLACED, "model.kwargs={topology:nearest,neighbours:2}"),
}
seeded = settings(max_examples=10, derandomize=True, deadline=None)


def team(agents, observation_space=None):
    names = tuple(f"a_{i}" for i in range(agents))
    space = observation_space or Box(-9, 9, (4,))
    return Group(space, Discrete(2), "team", names, acts="while_present")


@pytest.fixture(params=SET_MODELS, scope="module")
def model(request):
    return compose("mappo", *SET_MODELS[request.param]).model


def values(model, observations, active):
    torch.manual_seed(0)
    critic = ValueCritic(team(len(active)), model, centralized=True)
    view = TensorDict(observation=observations[None], active=active[None, :, None], batch_size=[1])
    return critic(view)["state_value"][0].detach()


@seeded
@given(order=st.permutations(range(5)), seed=st.integers(0, 99))
def test_reordering_the_agents_reorders_the_outputs(model, order, seed):
    torch.manual_seed(seed)
    observations, active = torch.randn(5, 4), torch.rand(5) < 0.8
    expected = values(model, observations, active)[order]
    torch.testing.assert_close(values(model, observations[order], active[order]), expected)


@seeded
@given(flags=st.lists(st.booleans(), min_size=2, max_size=6).filter(any), seed=st.integers(0, 99))
def test_absent_agents_might_as_well_not_exist(model, flags, seed):
    torch.manual_seed(seed)
    observations, active = torch.randn(len(flags), 4), torch.tensor(flags)
    smaller_team = values(model, observations[active], active[active])
    torch.testing.assert_close(values(model, observations, active)[active], smaller_team)


def test_deepsets_hears_the_mean_of_those_present_whatever_the_absent_show():
    own, present = torch.tensor([[[1.0], [3.0], [8.0], [torch.nan]]]), torch.arange(4)[None] < 2
    assert DeepSets([1]).hear(own, present, None)[0, :3, 0].tolist() == [2, 2, 4]


@pytest.mark.parametrize(
    ("options", "heard_by_first"),
    [
        ({"topology": "radius", "radius": 1.5}, [True, True, False, False]),
        ({"topology": "nearest", "neighbours": 2}, [True, True, True, False]),
        ({"topology": "full"}, [True, True, True, True]),
    ],
)
def test_an_agent_hears_its_neighbours_alone(options, heard_by_first):
    network = GraphNetwork([3], position_size=1, **options)
    features = torch.randn(1, 4, 3, requires_grad=True)
    positions = torch.tensor([[[0.0], [1.0], [-2.0], [5.0]]])
    network(features, torch.ones(1, 4, dtype=torch.bool), positions)[0, 0].sum().backward()
    assert features.grad[0].any(-1).tolist() == heard_by_first


@pytest.mark.parametrize("name", ["mlp", "cnn", "gru", "lstm", "deepsets", "attention", "gnn"])
def test_a_centralised_critic_sees_the_other_agents(name):
    space = Box(0, 255, (12, 12, 3), "uint8") if name == "cnn" else Box(0, 255, (4,))
    critic = ValueCritic(team(2, space), compose("mappo", f"model={name}").model, centralized=True)
    observations = torch.zeros(2, 2, *space.shape, dtype=getattr(torch, space.dtype.name))
    observations[1, 1] = 3
    flags = torch.ones(2, 2, 1, dtype=torch.bool)
    view = TensorDict(observation=observations, active=flags, is_init=flags, batch_size=[2])
    quiet, stirred = critic(view)["state_value"][:, 0, 0]
    assert quiet != stirred


@pytest.mark.parametrize("name", ["deepsets", "attention", "gnn"])
def test_three_agents_learn_to_agree_and_six_then_do(train, name):
    task = ("env.id=team_tasks:Majority", "env.kwargs.agents=3", "frames=1200")
    task += ("optim.lr={start:5e-3,end:0}", "model.activation=relu")
    result = train("mappo", *TINY_TEAMS["mappo"], *task, f"model={name}", "gamma=0")
    # By its own sign alone, an agent is right 7.5 times in ten among three, and 7.3 among six.
    assert result.eval_return > 9.5
    assert tx.evaluate(result.dir, "env.kwargs.agents=6", "eval.episodes=30")["eval_return"] > 9


@seeded
@given(seed=st.integers(0, 99))
def test_a_teams_value_never_falls_when_an_agents_rises(seed):
    torch.manual_seed(seed)
    mixer = Mixer(team(3), compose("qmix").model, "qmix", 8)
    counted = torch.rand(16, 3, 1) < 0.7
    view = TensorDict(observation=torch.randn(16, 3, 4), active=counted, batch_size=[16])
    own = torch.randn(16, 3, 1, requires_grad=True)
    mixer.team_value(own, view, counted).sum().backward()
    assert (own.grad[counted] > 0).all()
    assert (own.grad[~counted] == 0).all()

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from tensordict import TensorDict
from torch import nn

import torchrl_ext as tx
from torchrl_ext.training import checkpoints

BINS = [3, 3, 3, 3, 3, 2, 2, 2]
SPACES = {"one": Discrete(21), "bins": MultiDiscrete(BINS), "box": Box(-1, 1, (8,))}
FITTING = ("model.hidden=[6,5]", "model.activation=relu", "normalize.observations=false")


class Pitch(gymnasium.Env):
    observation_space = Box(-np.inf, np.inf, (4,))

    def __init__(self, actions="one"):
        self.action_space = SPACES[actions]

    def reset(self, *, seed=None, options=None):
        return np.ones(4, np.float32), {}

    def step(self, action):
        return np.ones(4, np.float32), 0.0, True, False, {}


def network(outputs, inputs=4):
    layers = (nn.Linear(inputs, 6), nn.ReLU(), nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, outputs))
    for layer in layers[::2]:
        nn.init.normal_(layer.weight)
    return nn.ModuleDict({"model": nn.Sequential(*layers)})


def save(files):
    for name, content in files.items():
        Path("saved", name).parent.mkdir(parents=True, exist_ok=True)
        is_module = isinstance(content, nn.Module)
        torch.save(content.state_dict() if is_module else content, Path("saved", name))


@pytest.fixture
def start(train):
    tx.register_env("pitch")(Pitch)
    torch.manual_seed(0)
    sizes = ("env.num_envs=1", "frames=4", "rollout_steps=4", "batch_size=4", "epochs=1")
    return lambda *own: train("ppo", "env.id=pitch", "start_from=saved", "optim.lr=0", *sizes, *own)


@pytest.mark.parametrize(
    ("names", "actions"),
    [
        (("PPO_POLICY.pt", "PPO_VALUE_NET.pt"), "one"),
        (("ppo_learner/actor.pt", "ppo_learner/critic.pt"), "bins"),
        (("ppo_learner/actor_critic.pt",), "one"),
    ],
)
def test_an_imported_policy_has_the_same_probabilities(start, names, actions):
    actor, critic = network(21), network(1)
    parts = (actor, critic) if names[1:] else (nn.ModuleDict({"actor": actor, "critic": critic}),)
    save(dict(zip(names, parts, strict=True)))
    folder = start(*FITTING, f"+env.kwargs.actions={actions}").dir

    seen, sizes = torch.randn(50, 4), BINS if actions == "bins" else [21]
    chosen = torch.stack([torch.randint(size, (50,)) for size in sizes], 1)
    scores = actor.model(seen).split(sizes, 1)
    expected = sum(s.log_softmax(1)[range(50), c] for s, c in zip(scores, chosen.T, strict=True))
    ours = tx.load(folder).policy.actors[0].get_dist(TensorDict({"observation": seen}, 50))
    torch.testing.assert_close(ours.log_prob(chosen).reshape(50), expected)
    loss = checkpoints.open_run(folder)["update"]["learners"][0]["loss"]
    assert torch.equal(loss["critic_network.network.trunks.0.head.weight"], critic.model[4].weight)


def test_the_refusal_names_settings_that_reproduce_standardized_observations(start):
    actor = network(21)
    save({"PPO_POLICY.pt": actor})
    stats = {"mean": [1, 7, 7, 7], "var": [16, 7, 7, 7], "shape": [4], "count": 5}
    Path("saved/BOOK_KEEPING_VARS.json").write_text(json.dumps({"obs_running_stats": stats}))
    with pytest.raises(tx.UsageError, match=r"needs model.activation=relu") as refusal:
        start()
    agent = tx.load(start(*str(refusal.value).partition(" needs ")[2].split()).dir)
    for seen in 10 * torch.randn(30, 4):
        assert agent.act(seen.numpy()) == actor.model(((seen - 1) / 2).clamp(-5, 5)).argmax()


class RunsCode:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("content", "actions", "message"),
    [
        (network(16), "box", "ContinuousPolicy"),
        ({"actor.mean_head.weight": torch.ones(8, 5)}, "box", "ContinuousActor"),
        (network(21, inputs=9), "one", "maps 9 numbers to 21 scores"),
        (network(90), "bins", "maps 4 numbers to 90 scores"),
        (nn.GRU(4, 4), "one", "neither a DiscreteFF"),
        ([1], "one", "not the state dict"),
        (RunsCode(), "one", "holds more than tensors"),
    ],
)
def test_what_cannot_be_imported_is_named(start, content, actions, message):
    save({"actor.pt": content})
    with pytest.raises(tx.UsageError, match=message):
        start(*FITTING, f"+env.kwargs.actions={actions}")
    assert not Path("ran").exists()

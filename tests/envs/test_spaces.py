import io

import numpy as np
import pytest
import torch
from env_probes import IMAGES, SPACES, Strict
from env_tools import play, policy_for
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

import torchrl_ext as tx
from torchrl_ext.envs import Group, make_env
from torchrl_ext.envs.codec import Codec
from torchrl_ext.envs.spaces import describe, keyed_leaves, rebuild, to_spec
from torchrl_ext.models.actions import ActionLayout
from torchrl_ext.plain_data import pack, unpack

SHAPES = st.lists(st.integers(1, 3), max_size=3).map(tuple)
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.int64, np.uint64]
QUICK = settings(derandomize=True, deadline=None, max_examples=150, database=None)
PPO = ("frames=32", "env.num_envs=2", "rollout_steps=8", "batch_size=16", "epochs=1")
SAC = ("frames=14", "warmup_frames=10", "batch_size=4", "model.hidden=[8]")


@st.composite
def boxes(draw, exact):
    """With `exact`, float32 holds every value."""
    dtype = draw(st.sampled_from([np.float16, np.float32, np.float64, np.bool_, *INTEGERS]))
    if dtype == np.bool_:
        values = st.integers(0, 1)
    elif dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = st.integers(max(low, -(2**20)), min(high, 2**20))
        values = values if exact else st.sampled_from([low, high]) | st.integers(low, high)
    else:
        values = st.floats(-1e4, 1e4)
    low, high = sorted([draw(values), draw(values)])
    if dtype in (np.float32, np.float64):
        low, high = draw(st.sampled_from([low, -np.inf])), draw(st.sampled_from([high, np.inf]))
    shape = draw(SHAPES)
    return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), shape, dtype)


@st.composite
def multi_discretes(draw):
    generator, shape = np.random.default_rng(draw(st.integers(0, 99))), draw(SHAPES) or (1,)
    sizes, start = generator.integers(1, 5, shape), generator.integers(-3, 3, shape)
    return spaces.MultiDiscrete(sizes, draw(st.sampled_from([np.int8, np.int64])), start=start)


def any_space(exact):
    names = st.sampled_from(["a", "b", "next", "action", "x.y", "0", 1])
    return st.recursive(
        boxes(exact)
        | multi_discretes()
        | st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-9, 9))
        | st.builds(spaces.MultiBinary, st.integers(1, 3) | SHAPES.filter(bool)),
        lambda parts: (
            st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
            | st.dictionaries(names, parts, min_size=1).map(lambda d: spaces.Dict([*d.items()]))
        ),
        max_leaves=5,
    )


@QUICK
@given(any_space(exact=True))
def test_values_fit_their_specs_and_come_back(space):
    space.seed(0)
    values, codec = [space.sample() for _ in range(3)], Codec(space, ("action",))
    arrays = codec.encode(values)
    for key, leaf in keyed_leaves(space, ("action",)).items():
        assert to_spec(leaf, (3,)).is_in(torch.from_numpy(arrays[key]))
    for value, back in zip(values, codec.decode(arrays), strict=True):
        assert space.contains(back)
        flat = [spaces.flatten(space, each).astype(float) for each in (value, back)]
        np.testing.assert_allclose(*flat, rtol=1e-6, atol=1e-30)


@QUICK
@given(any_space(exact=False), st.sampled_from([0, 1, -1, 0.3, 1e30, -1e30]))
def test_whatever_an_actor_outputs_decodes_into_the_space(space, value):
    layout = ActionLayout(Group(space, space))
    action = layout.uniform(torch.zeros(2, layout.size), None)
    action[:, len(layout.sizes) :] = value
    arrays = {key: tensor.numpy() for key, tensor in layout.to_env(action).items()}
    for decoded in Codec(space, ("action",)).decode(arrays):
        assert space.contains(decoded)


@QUICK
@given(any_space(exact=False))
def test_a_space_survives_a_checkpoint(space):
    file = io.BytesIO()
    torch.save(pack(describe(space)), file)
    file.seek(0)
    rebuilt = rebuild(unpack(torch.load(file, weights_only=True)))
    assert repr(rebuilt) == repr(space)
    assert data_equivalence(describe(rebuilt), describe(space), exact=True)


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(19, start=2), 21, "value 21"),
        (spaces.Discrete(19, start=2), 1, "value 1"),
        (spaces.Discrete(3), 1.5, "value 1.5"),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([0.0, 0.25]), "value 0.25"),
        (spaces.Box(0, 255, (2,), np.uint8), np.array([1, 300]), "value 300"),
        (spaces.Box(0, 1, (2,)), np.zeros(3), r"shape \(3,\)"),
        (spaces.Dict({"a": spaces.Discrete(2)}), {"b": 0}, "observation.a cannot be read"),
    ],
)
def test_a_value_that_would_be_stored_as_another_is_refused(space, value, message):
    with pytest.raises(tx.UsageError, match=message):
        Codec(space, ("observation",)).encode([value])


def test_discrete_values_count_from_their_start():
    codec = Codec(spaces.Discrete(19, start=2), ("observation",))
    assert codec.encode([20, 2])["observation",].tolist() == [18, 0]


@pytest.mark.parametrize("space", [spaces.Text(3), spaces.Dict({}), spaces.Box(0, 1, (0,))])
def test_a_space_without_fixed_arrays_is_refused(space):
    with pytest.raises(tx.UsageError, match="The env uses"):
        Codec(space, ("observation",))


def train_and_act(train, recipe, observes, acts):
    kwargs = f"+env.kwargs={{observes:{observes},acts:{acts}}}"
    result = train(recipe, "env.id=env_probes:Strict", kwargs, *(PPO if recipe == "ppo" else SAC))
    agent, env = tx.load(result.dir), Strict(observes, acts)
    for seed in range(5):
        assert env.action_space.contains(agent.act(env.reset(seed=seed)[0]))


@pytest.mark.parametrize(
    ("recipe", "observes", "acts"),
    [
        ("ppo", "everything", "nested"),
        ("ppo", "start", "scalar"),
        ("ppo", "scalar", "equal"),
        ("sac", "everything", "bounded"),
    ],
)
def test_composite_spaces_train_and_act(train, recipe, observes, acts):
    train_and_act(train, recipe, observes, acts)


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SPACES])
def test_each_space_trains_and_acts_alone(train, name):
    acts = "start" if name in (*IMAGES, "everything", "camera") else name
    train_and_act(train, "ppo", name, acts)
    train_and_act(train, "sac", name, name if name in SPACES["bounded"].spaces else "float64")


def test_the_lowest_action_of_an_offset_space_is_learned(train):
    env = ("env.id=env_probes:PaysForLowest", "+env.kwargs.observes=single")
    result = train("ppo", *env, "frames=1024", "gamma=0")
    assert result.eval_return == pytest.approx(1)


def test_floats_become_float32_and_images_stay_bytes():
    env = make_env("env_probes:Strict", kwargs={"observes": "camera", "acts": "float64"})
    ((_, after),) = play(env, 1)
    assert after["observation", "state"].dtype == np.float32
    assert after["observation", "image"].dtype == np.uint8


@pytest.mark.parametrize(("acts", "count"), [("equal", 25), ("unequal", 120)])
def test_a_uniform_policy_scores_each_copy_once(acts, count):
    env = make_env("env_probes:Strict", kwargs={"acts": acts}, num_envs=2)
    policy = policy_for(env)
    for parameter in policy.parameters():
        parameter.data.zero_()
    scores = policy(env.reset())["policy", "action_log_prob"]
    assert scores.tolist() == pytest.approx([-np.log(count)] * 2)

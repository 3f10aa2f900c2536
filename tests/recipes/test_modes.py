"""A recipe computes the same however it is run."""

import pytest
import torch
from recipe_cases import OFF_POLICY, TINY, parts_of_run
from run_tools import compiles, slow_except


def trained_state(train, recipe, *overrides):
    frames = "frames=70" if recipe in OFF_POLICY else "frames=128"
    settings = (
        *TINY[recipe],
        "env.id=probes:Match",
        frames,
        "optim.lr={start:1e-3,end:0,over:0.9}",
    )
    with parts_of_run() as parts:
        result = train(recipe, *settings, *overrides)
    tensors = parts.learner.loss.state_dict().items()
    state = {name: value for name, value in tensors if torch.is_tensor(value)}
    return state, set(result.summary["compile"].values())


@pytest.mark.parametrize("recipe", TINY)
def test_traced_equals_eager_exactly(train, recipe):
    eager, _ = trained_state(train, recipe, "compile=false")
    traced, modes = trained_state(train, recipe, "compile=trace")
    assert modes == {"traced"}
    torch.testing.assert_close(traced, eager, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", slow_except(TINY, "ppo", "sac"))
@compiles
def test_compiled_equals_eager(train, recipe):
    eager, _ = trained_state(train, recipe, "compile=false")
    compiled, modes = trained_state(train, recipe, "compile=true")
    assert modes == {"compiled"}
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["ppo", "dqn"])
@pytest.mark.parametrize(
    "model", [("model=lstm", "model.sequence_length=4"), ("model=cnn", "env.id=probes:Corner")]
)
@compiles
def test_compiled_equals_eager_with_memory_and_images(train, recipe, model):
    eager, _ = trained_state(train, recipe, *model, "compile=false", "optim.eps=1e-4")
    compiled, _ = trained_state(train, recipe, *model, "compile=true", "optim.eps=1e-4")
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("recipe", slow_except(OFF_POLICY, "rainbow", "sac"))
def test_replay_on_disk_equals_replay_in_memory(train, recipe):
    settings = ("buffer=prioritized", "buffer.n_step=2", "compile=false")
    in_memory, _ = trained_state(train, recipe, *settings)
    on_disk, _ = trained_state(train, recipe, *settings, "buffer.storage=disk")
    torch.testing.assert_close(on_disk, in_memory, rtol=0, atol=0)


@pytest.mark.parametrize("recipe", OFF_POLICY)
def test_priorities_follow_the_errors(train, recipe):
    with parts_of_run() as parts:
        train(recipe, *TINY[recipe], "env.id=probes:Match", "frames=70", "buffer=prioritized")
    weights = parts.source.buffer.sample(256)["agent", "priority_weight"]
    assert weights.max() == 1
    assert len(weights.unique()) > 10


@pytest.mark.parametrize("recipe", OFF_POLICY)
def test_trains_on_sequences(train, recipe):
    settings = ("buffer=sequence", "buffer.n_step=1", "model.sequence_length=4", "compile=false")
    before, _ = trained_state(train, recipe, *settings, "optim.lr=0")
    after, _ = trained_state(train, recipe, *settings)
    assert any(not torch.equal(after[name], before[name]) for name in after)


@pytest.mark.parametrize("recipe", ["rainbow", "td3", "crossq", "redq", "discrete_sac", "a2c"])
def test_a_split_run_equals_an_unbroken_one(train, recipe):
    constant = ["buffer.beta=0.5", "buffer.size=60"] if recipe in OFF_POLICY else []
    settings = (*TINY[recipe], "env.id=probes:Match", "compile=false", *constant)
    with parts_of_run() as unbroken:
        train(recipe, *settings, "frames=120")
    first = train(recipe, *settings, "frames=80")
    with parts_of_run() as split:
        train(recipe, f"resume={first.dir}", "frames=120")
    torch.testing.assert_close(split.update.parameters, unbroken.update.parameters, rtol=0, atol=0)


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", TINY)
def test_cuda_graph_equals_eager(train, recipe):
    eager, _ = trained_state(train, recipe, "device=cuda", "compile=false")
    traced, modes = trained_state(train, recipe, "device=cuda", "compile=trace")
    assert modes == {"traced"}
    torch.testing.assert_close(traced, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("recipe", ["ppo", "sac", "rainbow", "td3"])
@compiles
def test_compiled_cuda_graph_equals_eager(train, recipe):
    eager, _ = trained_state(train, recipe, "device=cuda", "compile=false")
    compiled, modes = trained_state(train, recipe, "device=cuda", "compile=true")
    assert modes == {"compiled"}
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("recipe", "settings"),
    [
        ("ppo", ("collector=direct", "frames=2000")),
        ("ppo", ("collector=process", "frames=2000")),
        ("ppo", ("model=gru", "model.sequence_length=4", "frames=2000")),
        ("rainbow", ("buffer.storage=memory", "frames=500")),
        ("dqn", ("env.id=probes:Corner", "buffer.storage=gpu", "frames=500", "optim.lr=2e-3")),
        ("sac", ("buffer.storage=disk", "normalize.observations=true", "frames=500")),
    ],
)
def test_learns_on_cuda_and_goes_on_on_the_cpu(train, recipe, settings):
    task = (*TINY[recipe], "env.id=probes:Match", "gamma=0.5")
    result = train(recipe, *task, *settings, "device=cuda")
    assert result.eval_return > 8
    for extra, device in ((64, "cuda"), (128, "cpu")):
        if "buffer.storage=gpu" not in settings or device == "cuda":
            more = (f"resume={result.dir}", f"frames={result.frames + extra}", f"device={device}")
            assert train(recipe, *more).eval_return > 8

import random

import numpy as np
import pytest
import torch
from torch import nn

from torchrl_ext import UsageError
from torchrl_ext.graph import Compiler, cpu
from torchrl_ext.graph.tracing import trace


def test_recording_changes_neither_state_nor_random_numbers():
    total = torch.zeros(2)

    def step(x):
        total.add_(x + torch.rand(2))
        return {"total": total}

    torch.manual_seed(0)
    expected = 2 + torch.rand(2) + torch.rand(2)
    torch.manual_seed(0)
    graph = Compiler("trace").graph(step, "step")
    first = graph(torch.ones(2))["total"]
    torch.testing.assert_close(graph(torch.ones(2))["total"], expected)
    assert not torch.equal(first, total), "an output must not alias the state"


def test_graph_sees_tensors_that_change_in_place_and_new_shapes():
    scale = torch.tensor(2.0)
    graph = Compiler("trace").graph(lambda x: {"mean": (x * scale).sum() / len(x)}, "mean")
    assert graph(torch.ones(2))["mean"] == 2
    scale.fill_(3)
    assert graph(torch.ones(2))["mean"] == 3
    assert graph(torch.ones(5))["mean"] == 3


def test_batch_norm_counts_each_call_once():
    norm = nn.BatchNorm1d(1, momentum=0.5)
    Compiler("trace").graph(lambda x: {"y": norm(x)}, "norm")(torch.tensor([[3.0], [5.0]]))
    assert (norm.running_mean.item(), norm.num_batches_tracked.item()) == (2, 1)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * (self.calls > 5)


class Hoarding(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = {"inputs": []}

    def forward(self, x):
        self.seen["inputs"].append(x)
        return sum(self.seen["inputs"])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x if x.sum() > 0 else -x, "reads a tensor's value"),
        (lambda x: x[x > 0].mean(), "depends on the data"),
        (lambda x: torch.tensor(x.numpy() * 2), "Tensor.numpy"),
        (lambda x: x * random.random(), "random generator"),
        (lambda x: x * np.random.rand(), "random generator"),
        (Counting(), "Counting.calls changes"),
        (Hoarding(), "Hoarding.seen changes"),
    ],
)
def test_what_a_recording_would_freeze_runs_in_python_and_says_so(function, reason, capsys):
    compiler = Compiler("trace")
    compiler.graph(lambda x: {"y": function(x)}, "model")(torch.ones(2))
    assert compiler.modes == {"model": "eager"}
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize(("calls", "mode"), [(10, "eager"), (1000, "traced")])
def test_auto_does_not_compile_a_short_run(calls, mode):
    compiler = Compiler("auto")
    compiler.expected_calls = {"step": calls}
    compiler.graph(lambda x: {"y": x + 1}, "step")(torch.ones(1))
    assert compiler.modes == {"step": mode}


def test_without_a_cpp_compiler_auto_says_so_once_and_true_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    compiler = Compiler("auto")
    compiler.expected_calls = {"a": 10**9, "b": 10**9}
    for name in "ab":
        assert compiler.graph(lambda x: {"y": x + 1}, name)(torch.ones(1))["y"] == 2
    assert compiler.modes == {"a": "traced", "b": "traced"}
    assert capsys.readouterr().err == "No C++ compiler was found, so this run is not compiled.\n"
    with pytest.raises(UsageError, match=r"C\+\+ compiler"):
        Compiler(True)


@pytest.mark.parametrize(
    "rewrite", [cpu.inline_thin_products, cpu.transpose_operands, cpu.unfuse_biases]
)
def test_rewrites_keep_the_result(rewrite):
    torch.manual_seed(0)
    head, weights = nn.Linear(5, 1), torch.randn(2, 4, 5)

    def function(x):
        return {
            "head": head(x @ weights[0]),
            "flipped": (x.expand(2, 3, 4) @ weights).transpose(1, 2),
        }

    x = torch.randn(3, 4)
    recording = trace(function, [x])
    before = recording.module.code
    rewrite(recording.module)
    assert recording.module.code != before
    torch.testing.assert_close(recording.module(x, *recording.captured), list(function(x).values()))


def test_large_products_keep_float32_precision():
    torch.manual_seed(0)
    left, right = torch.randn(2, 256, 256), torch.randn(2, 256, 256)
    product = Compiler("trace").graph(lambda x: {"y": x @ right}, "product")(left)["y"]
    assert (product - left.double() @ right.double()).abs().max() < 2e-4  # bfloat16 is off by 0.1

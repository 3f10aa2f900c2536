import itertools
import re
import threading
from concurrent.futures import wait

import numpy as np
import pytest
import torch
from run_tools import ROOT
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torch import nn

from torchrl_ext import UsageError
from torchrl_ext.distributed import BatchRunner, Context, RunnerClosedError

PATIENCE = 30


class Gate:
    """Holds a thread until the test lets it through."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def hold(self):
        self.reached.set()
        assert self.opened.wait(PATIENCE)

    def __deepcopy__(self, memo):
        return self


class Line(nn.Module):
    def __init__(self, gate=None, slope=2.0, offset=1.0):
        super().__init__()
        self.gate = gate
        self.slope, self.offset = (nn.Parameter(torch.tensor(v)) for v in (slope, offset))

    def act(self, batch):
        return {"y": self.slope * batch["x"] + self.offset}

    def priority(self, batch):
        return {"p": batch["x"].abs()}

    def block(self, batch):
        self.gate.hold()
        return self.act(batch)

    def fail(self, batch):
        raise SystemExit("bad model")

    def total(self, batch):
        return {"y": batch["x"].sum()}

    def bare(self, batch):
        return batch["x"]

    def own(self, batch):
        return {"slope": self.slope.expand(len(batch))}


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


@pytest.fixture
def runner(gate):
    methods = ["act", "priority", "block", "fail", "total", "bare", "own"]
    with BatchRunner(Line(gate), methods, max_batch_size=4, timeout=PATIENCE) as runner:
        yield runner
        gate.opened.set()


def blocked(runner, gate):
    """Keeps the runner busy, so that the next requests queue up."""
    reply = runner.call("block", {"x": 0.0})
    assert gate.reached.wait(PATIENCE)
    return reply


def test_waiting_requests_are_batched_by_method_and_each_gets_its_own_row(runner, gate):
    blocked(runner, gate)
    acts = [runner.call("act", {"x": x}) for x in range(6)]
    priorities = [runner.call("priority", {"x": -x}) for x in range(3)]
    order = []
    for reply in (acts[-1], priorities[0]):
        reply.add_done_callback(order.append)
    gate.opened.set()
    assert [reply.result()["y"] for reply in acts] == [1, 3, 5, 7, 9, 11]
    assert [reply.result()["p"] for reply in priorities] == [0, 1, 2]
    assert order[0] is priorities[0]  # The overflow of `act` did not starve it.
    stats = runner.stats(reset=True)
    assert stats["act"] == {"requests": 6, "batches": 2, "mean_batch_size": 3, "max_batch_size": 4}
    assert stats["priority"]["batches"] == 1
    assert runner.stats()["act"]["requests"] == 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_torchrl_module_serves_nested_tensordicts_without_dropout(device):
    model = TensorDictModule(nn.Dropout(0.9), [("agent", "obs")], [("agent", "action")])
    with BatchRunner(model, device=device) as runner:
        reply = runner.call("forward", TensorDict({("agent", "obs"): torch.ones(3)})).result()
    assert reply["agent"]["action"].tolist() == [1, 1, 1]
    assert model.training


def test_requests_and_replies_are_copies(runner, gate):
    before = runner.call("own", {"x": 0.0}).result()
    blocked(runner, gate)
    x = torch.ones(2)
    reply = runner.call("act", {"x": x})
    x += 100
    gate.opened.set()
    assert reply.result()["y"].tolist() == [3, 3]
    runner.update_model(Line(slope=7.0))
    assert before["slope"] == 2


def test_requests_of_any_order_of_keys_and_of_memory_share_a_batch(runner, gate):
    blocked(runner, gate)
    x, nothing = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros(0)
    requests = [{"x": x.T, "z": nothing}, {"z": nothing, "x": torch.tensor(x).reshape(3, 2)}]
    first, second = (runner.call("priority", request) for request in requests)
    assert (first.batch is second.batch, first.done(), first.version) == (True, False, None)
    gate.opened.set()
    assert first.result()["p"].tolist() == [[0, 3], [1, 4], [2, 5]]
    assert second.result()["p"].tolist() == [[0, 1], [2, 3], [4, 5]]


def test_a_malformed_request_harms_no_other(runner, gate):
    blocked(runner, gate)
    requests = ({"z": 1.0}, {"x": np.ones(2)}, {"x": 2.0})
    malformed, wider, plain = (runner.call("act", request) for request in requests)
    assert not plain.batch.cancel()
    gate.opened.set()
    assert isinstance(malformed.exception(), KeyError)
    assert (wider.result()["y"].tolist(), plain.result()["y"]) == ([3, 3], 5)


@pytest.mark.parametrize(
    ("method", "error", "message"),
    [
        ("fail", SystemExit, "bad model"),
        ("total", UsageError, "a row for each of 2 requests"),
        ("bare", UsageError, "must return a TensorDict or a dict"),
    ],
)
def test_a_methods_error_reaches_its_whole_batch_and_serving_goes_on(
    runner, gate, method, error, message
):
    blocked(runner, gate)
    replies = [runner.call(method, {"x": 1.0}) for _ in range(2)]
    gate.opened.set()
    for reply in replies:
        with pytest.raises(error, match=message):
            reply.result()
    assert runner.call("act", {"x": 1.0}).result()["y"] == 3


def test_with_a_stuck_model_every_wait_ends_and_closing_resolves_every_future(gate):
    runner = BatchRunner(Line(gate), ["act", "block"], timeout=0.02)
    replies = [blocked(runner, gate), runner.call("act", {"x": 1.0})]
    with pytest.raises(TimeoutError, match=r"act gave no reply in 0\.02 s"):
        replies[1].result()
    with pytest.raises(TimeoutError, match="held the weights"):
        runner.update_model(Line())
    runner.close()
    assert not wait([reply.batch for reply in replies], 0).not_done
    assert all(isinstance(reply.exception(), RunnerClosedError) for reply in replies)
    with pytest.raises(RunnerClosedError):
        runner.call("act", {"x": 1.0})


def test_weights_change_only_when_swapped_and_never_within_a_batch():
    learner, versions = Line(slope=0.0, offset=0.0), set()

    def actor():
        while True:
            reply = runner.call("act", {"x": 1.0})
            assert reply.result()["y"] == 1001 * reply.version
            versions.add(reply.version)
            yield

    with BatchRunner(learner, "act") as runner, Context(actor() for _ in range(8)) as context:
        for version in range(1, 11):
            with torch.no_grad():
                learner.slope += 1
                learner.offset += 1000
            assert runner.update_model(learner.state_dict()) == version
            while version not in versions and context.running():
                runner.call("act", {"x": 0.0}).result()
    assert versions >= set(range(1, 11))


def test_mistakes_are_named_and_change_nothing(runner):
    for mistake, message in (
        (lambda: BatchRunner(Line(), "akt"), "Line has no method 'akt'"),
        (lambda: BatchRunner(Line(), max_batch_size=0), "must be positive"),
        (lambda: runner.call("akt", {}), "Did you mean 'act'"),
        (lambda: runner.call("act", np.ones(2)), "a dict or a TensorDict"),
        (lambda: runner.call("act", {"x": "one"}), "'x' does not"),
        (lambda: runner.update_model(Line(slope=9.0, offset=[1.0, 2.0])), "at offset"),
        (lambda: Context([lambda: None]), "must be a generator"),
        (lambda: Context([], threads=0), "must be positive"),
        (lambda: Context([]).join(), "start, resume or terminate"),
    ):
        with pytest.raises(UsageError, match=message):
            mistake()
    assert runner.call("act", {"x": 1.0}).result()["y"] == 3


def test_paused_loops_take_no_step_until_resumed():
    steps, paused, go_on = [], threading.Event(), threading.Event()

    def loop():
        while not go_on.is_set():
            steps.append(paused.is_set())
            yield
        steps.append("ended")

    with Context(loop() for _ in range(3)) as context:
        for _ in range(5):
            context.pause()
            paused.set()
            with pytest.raises(UsageError, match="cannot end"):
                context.join()
            go_on.wait(0.002)
            paused.clear()
            context.resume()
        go_on.set()
        context.join()
        assert not context.running()
    assert True not in steps
    assert steps.count("ended") == 3


def test_loops_that_share_a_thread_take_turns():
    turns = []

    def loop(name, steps):
        for _ in range(steps):
            yield turns.append(name)

    with Context([loop("a", 3), loop("b", 1), loop("c", 2)], threads=1) as context:
        context.join()
    assert "".join(turns) == "abcaca"


@pytest.mark.parametrize("threads", [None, 1])
def test_an_error_in_one_loop_ends_and_cleans_up_the_others(threads):
    began, closed = threading.Event(), threading.Event()

    def endless():
        try:
            began.set()
            yield from itertools.repeat(None)
        finally:
            closed.set()

    def failing():
        yield began.wait(PATIENCE)
        raise ValueError("bad env")

    context = Context([endless(), failing()], threads)
    context.start()
    for ask in (context.join, context.running, context.pause):
        with pytest.raises(ValueError, match="bad env") as raised:
            ask()
    assert raised.value.__notes__ == ["Raised in loop 1."]
    assert closed.wait(PATIENCE)


def test_a_stuck_loop_is_named(gate):
    context = Context([(gate.hold() for _ in range(1))], timeout=0.02)
    context.start()
    assert gate.reached.wait(PATIENCE)
    for ask in (context.join, context.pause, context.running):
        with pytest.raises(TimeoutError, match="Loop 0 has not yielded"):
            ask()
    context.terminate()


def test_the_example_in_the_docs_runs(capsys):
    page = (ROOT / "docs/inference.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {"__name__": __name__})
    assert "'requests': 1600" in capsys.readouterr().out

import contextlib
import os
import pickle
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import zmq
from hub_tools import ListLog, eventually, process_of, running_hub

from torchrl_ext.llm.hub import aggregation
from torchrl_ext.llm.hub.aggregation import Series
from torchrl_ext.llm.hub.messages import Note, Report
from torchrl_ext.llm.metrics import Metrics


def tell(series, now, instance, rewards=(), **fields):
    reports = [Report(step, {"reward": reward}) for step, reward in dict(rewards).items()]
    note = Note(run_key="run", env_type="sums", instance=instance, reports=reports, **fields)
    return series.hear(note, now)


@pytest.fixture
def series():
    series = Series("sums", timeout=60, now=0)
    for instance in "abc":
        tell(series, 0, instance)
    return series


def means(series, now, instance="a", logged=-1):
    rows = tell(series, now, instance, logged=logged).rows
    return {step: row["sums/aggregated/reward_mean"] for step, row in rows}


def test_a_step_waits_for_every_instance_and_goes_to_the_first_alone(series):
    tell(series, 10, "a", {0: 1})
    tell(series, 10, "b", {0: 2})
    assert means(series, 69) == {}
    answer = tell(series, 69, "c", {0: 6})
    assert (answer.logs, answer.rows) == (False, [])
    ((step, row),) = tell(series, 69, "a", logged=-1).rows
    summary = {"mean": 3, "std": (14 / 3) ** 0.5, "min": 1, "max": 6}
    expected = {f"sums/aggregated/reward_{kind}": value for kind, value in summary.items()}
    expected |= {f"sums/instances/{name}/reward": r for name, r in {"a": 1, "b": 2, "c": 6}.items()}
    expected |= {"sums/reporting": 3, "sums/late_reports": 0}
    assert (step, row) == (0, pytest.approx(expected))


def test_a_step_times_out_and_a_report_after_that_is_counted_but_not_logged(series):
    tell(series, 10, "a", {0: 1, 1: 1})
    assert means(series, 70) == {0: 1, 1: 1}
    for instance in "abc":
        tell(series, 71, instance, {1: 9, 2: 5})
    rows = tell(series, 71, "a", logged=1).rows
    assert [(step, row["sums/late_reports"]) for step, row in rows] == [(2, 2)]


def test_nobody_waits_for_an_instance_that_skipped_the_step_left_or_joined_after_it(series):
    tell(series, 10, "a", {0: 1})
    tell(series, 11, "d")
    tell(series, 11, "b", {1: 5})
    tell(series, 11, "c", is_leaving=True)
    assert means(series, 11) == {0: 1}


def test_a_new_logger_gets_the_rows_that_neither_it_nor_the_old_one_has_logged(series):
    for instance in "abc":
        tell(series, 10, instance, {0: 0, 1: 1, 2: 2})
    assert means(series, 10, logged=0) == {1: 1, 2: 2}
    del series.instances["a"]
    assert tell(series, 11, "b").logs
    assert means(series, 11, "b", logged=-1) == {1: 1, 2: 2}
    assert means(series, 11, "b", logged=1) == {2: 2}


def test_an_instance_leaves_unlogged_steps_only_to_one_that_is_still_heard_from(series):
    tell(series, 10, "a")
    tell(series, 10, "b", {0: 1})
    assert not tell(series, 12, "b", is_leaving=True).may_leave
    tell(series, 12, "a")
    assert tell(series, 12, "b", is_leaving=True).may_leave


def logged(folder):
    return ListLog(folder).rows()


def test_three_processes_give_one_series_with_one_slow_one_late_and_the_logger_killed(tmp_path):
    with running_hub(tmp_path) as hub, contextlib.ExitStack() as stack:

        def join(name):
            script = Path(__file__).with_name("reporter.py")
            command = sys.executable, script, hub.metrics_address, name, tmp_path
            variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
            worker = stack.enter_context(process_of(*command, stdin=subprocess.PIPE, env=variables))
            eventually(lambda: name in instances())
            return worker

        def instances():
            series = hub.relay.series.get(("run", "sums"))
            return series.instances if series else {}

        def report(worker, rewards):
            for step, reward in rewards.items():
                print(step, reward, file=worker.stdin, flush=True)

        first, slow = join("first"), join("slow")
        report(first, {0: 1, 1: 2})
        eventually(lambda: instances()["first"].reported == 1)
        report(slow, {0: 3})
        eventually(lambda: logged(tmp_path))
        late = join("late")
        assert [row["step"] for row in logged(tmp_path)] == [0]
        report(slow, {1: 4})
        eventually(lambda: len(logged(tmp_path)) == 2)
        report(first, {2: 3})
        report(late, {2: 10, 3: 11, 4: 12})
        eventually(lambda: instances()["first"].reported == 2)
        first.kill()
        report(slow, {2: 5, 3: 7, 4: 8})
        for worker in (slow, late):
            worker.stdin.close()
        assert (slow.wait(), late.wait()) == (0, 0)
    rows = logged(tmp_path)
    assert [row["step"] for row in rows] == [0, 1, 2, 3, 4]
    assert [row["sums/reporting"] for row in rows] == [2, 2, 3, 2, 2]
    assert [row["sums/aggregated/reward_mean"] for row in rows] == pytest.approx([2, 3, 6, 9, 10])
    assert [row.get("sums/instances/first/reward") for row in rows] == [1, 2, 3, None, None]
    assert [row.get("sums/instances/late/reward") for row in rows] == [None, None, 10, 11, 12]


@pytest.fixture
def connect(tmp_path, monkeypatch):
    monkeypatch.setattr(aggregation, "SECONDS_TO_GATHER", 0)

    def connect(hub, name, open_log=lambda: ListLog(tmp_path)):
        return Metrics(hub.metrics_address, "run", "sums", name, open_log)

    return connect


def test_a_steps_finite_values_are_averaged_and_closing_logs_the_last(tmp_path, connect):
    with running_hub(tmp_path) as hub:
        metrics = connect(hub, "a")
        for step, reward in [(0, 1), (0, 2), (0, float("nan")), (3, 5), (1, 100)]:
            metrics.record(step, {"reward": reward})
        metrics.close()
    rewards = {row["step"]: row["sums/instances/a/reward"] for row in logged(tmp_path)}
    assert rewards == {0: 1.5, 3: 5}


def test_an_instance_whose_log_fails_hands_over(tmp_path, connect, capsys):
    with running_hub(tmp_path) as hub:
        broken = connect(hub, "a", lambda: 1 / 0)
        broken.record(0, {"reward": 1})
        broken.close()
        heir = connect(hub, "b")
        heir.close()
    assert [row["sums/instances/a/reward"] for row in logged(tmp_path)] == [1]
    assert "a leaves logging to other instances" in capsys.readouterr().err


def test_an_heir_with_an_older_record_of_its_own_repeats_no_step(tmp_path, connect):
    with running_hub(tmp_path) as hub:
        for step, machine in enumerate(("one", "two", "one")):
            (tmp_path / machine).mkdir(exist_ok=True)
            metrics = connect(hub, f"sums_{step}", partial(ListLog, tmp_path / machine))
            metrics.record(step, {"reward": 1})
            metrics.close()
    steps = [[row["step"] for row in logged(tmp_path / machine)] for machine in ("one", "two")]
    assert steps == [[0, 2], [1]]


def test_a_worker_says_when_only_the_metrics_port_is_out_of_reach(monkeypatch, capsys):
    monkeypatch.setattr("torchrl_ext.llm.metrics._SECONDS_TO_COMPLAIN", 0)
    monkeypatch.setattr("torchrl_ext.llm.metrics._SECONDS_TO_ANSWER", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        metrics = Metrics(f"tcp://127.0.0.1:{closed.getsockname()[1]}", "run", "sums", "a", ListLog)
        assert "--metrics-port" in eventually(lambda: capsys.readouterr().err)
        metrics.close()


def test_the_socket_ignores_pickles_and_wrong_tokens(tmp_path, connect, monkeypatch, capsys):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    with running_hub(tmp_path, token="s3cret") as hub:
        with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
            dealer.connect(hub.metrics_address)
            for message in (pickle.dumps(Touch()), b"", b"\x91" * 100_000):
                dealer.send(message)
        for token in ("wrong", "s3cret"):
            monkeypatch.setenv("TORCHRL_EXT_TOKEN", token)
            metrics = connect(hub, token)
            metrics.record(0, {"reward": len(token)})
            metrics.close()
    assert [row["sums/aggregated/reward_mean"] for row in logged(tmp_path)] == [6]
    assert "The hub did not take wrong's last metrics" in capsys.readouterr().err
    assert not (tmp_path / "unpickled").exists()

"""The real Weave client, against a stand-in on loopback."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
from llm_tools import tiny_run
from task_tools import Scripted, json_server

from torchrl_ext import UsageError
from torchrl_ext.llm.rollouts import play
from torchrl_ext.llm.tasks import Problem, Task
from torchrl_ext.llm.tasks.generated import hints
from torchrl_ext.llm.traces import Traces


def config(tracing=True, **logger_kwargs):
    task = {"id": "hints", "kwargs": {}}
    return {"recipe": "grpo", "task": task, "tracing": tracing, "logger": {"kwargs": logger_kwargs}}


def answer(path, body):
    if path == "/graphql":
        viewer = {"username": "me", "defaultEntity": {"name": "lab"}}
        project = {"name": body.get("variables", {}).get("name")}
        return 200, {"data": {"viewer": viewer, "project": project}}
    if path.endswith("/server_info"):
        return 200, {"min_required_weave_python_version": "0.0.0", "trace_server_version": "99.0"}
    return 200, {"digest": "d", "object_id": "o"}


@pytest.fixture
def service(monkeypatch):
    """The requests that the stand-in got. No other host may be looked up."""
    from weave.trace import init_message

    strangers, look_up = [], socket.getaddrinfo

    def loopback_only(host, *args, **kwargs):
        if host != "127.0.0.1":
            strangers.append(host)
            raise OSError(host)
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.setattr(init_message, "check_available", lambda *_: None)  # It asks PyPI.
    for name in ("WEAVE_DISABLED", "WANDB_DISABLE_WEAVE", "WANDB_ERROR_REPORTING"):
        monkeypatch.delenv(name)
    with json_server(answer) as (address, seen):
        monkeypatch.setenv("WANDB_BASE_URL", address)
        monkeypatch.setenv("WF_TRACE_SERVER_URL", f"{address}/traces")
        monkeypatch.setenv("WANDB_API_KEY", "k" * 40)
        yield seen
    assert strangers == []


def calls_in(seen):
    calls = [call for path, _, body in seen if "calls/complete" in path for call in body["batch"]]
    calls.sort(key=lambda call: call["started_at"])
    return [call | {"name": call["op_name"].split("/op/")[1].split(":")[0]} for call in calls]


def test_rollouts_and_model_calls_reach_the_groups_project(service):
    traces = Traces(config(group="my group/1"), instance="hints_0")
    play(hints(), [Problem("q", 5)], Scripted("5", "4", "5"), 2, traces=traces)
    traces.close()
    whole, first, second, group = calls = calls_in(service)
    assert [call["name"] for call in calls] == ["round", "generate", "generate", "group"]
    assert {call["project_id"] for call in calls} == {"lab/my-group-1"}
    assert {call["parent_id"] for call in calls[1:]} == {whole["id"]}
    assert whole["inputs"]["policy_version"] == 7
    assert first["inputs"]["chats"] == [[{"role": "user", "content": "q"}]]
    assert (first["output"]["replies"], second["output"]["replies"]) == (["5", "4"], ["5"])
    assert group["output"]["scores"] == [1, 0.5]
    assert (group["attributes"]["task"], group["attributes"]["instance"]) == ("hints", "hints_0")
    assert list(Path().iterdir()) == []


def test_a_run_is_traced_only_when_asked(service, train):
    run = ("grpo", *tiny_run(), "frames=4", "group_size=2", "prompts_per_round=2")
    train(*run)
    assert service == []
    result = train(*run, "tracing=true", "logger.kwargs.group=mine")
    groups = [call for call in calls_in(service) if call["name"] == "group"]
    assert {call["project_id"] for call in groups} == {"lab/mine"}
    rows = map(json.loads, (result.dir / "samples.jsonl").read_text().splitlines())
    traced = [chat for call in groups for chat in call["output"]["chats"]]
    assert {(row["kind"], row["messages"] in traced) for row in rows} == {
        ("train", True),
        ("eval", True),
    }


def test_a_scorers_error_is_traced_and_raised(service):
    traces = Traces(config(entity="team"))
    with pytest.raises(ZeroDivisionError):
        play(Task("ab", lambda *_: 1 / 0), [Problem("a")], Scripted("1"), 1, traces=traces)
    traces.close()
    group = calls_in(service)[-1]
    assert group["project_id"].startswith("team/grpo-hints-")
    assert json.loads(group["exception"])["type"] == "ZeroDivisionError"


def test_nothing_else_is_traced_or_reported(service):
    from wandb.integration.weave import init_weave_if_imported

    finders = list(sys.meta_path)
    traces = Traces(config())
    assert sys.meta_path == finders  # Weave patches OpenAI's client by an import hook.
    traces.close()
    service.clear()
    init_weave_if_imported("lab", "later-run")  # as `wandb.init` does
    assert service == []
    assert os.environ["WANDB_ERROR_REPORTING"] == "false"


def test_an_outage_costs_only_the_traces(service, monkeypatch, capsys):
    with json_server(lambda *_: (403, {})) as (address, _):
        monkeypatch.setenv("WF_TRACE_SERVER_URL", address)
        traces = Traces(config())
        (group,) = play(hints(), [Problem("q", 5)], Scripted("5"), 1, traces=traces)
        traces.close()
    assert group.scores == [1]
    assert capsys.readouterr().err.count("Weave failed") == 1


@pytest.mark.parametrize(("tracing", "disabled"), [(False, ""), (True, "true"), (True, "1")])
def test_weave_is_not_even_imported_unless_it_is_wanted(monkeypatch, tracing, disabled):
    monkeypatch.setitem(sys.modules, "weave", None)
    monkeypatch.setenv("WEAVE_DISABLED", disabled)
    assert not Traces(config(tracing)).is_on


def test_tracing_without_weave_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "weave", None)
    monkeypatch.delenv("WEAVE_DISABLED")
    with pytest.raises(UsageError, match="needs the 'weave' extra"):
        Traces(config())

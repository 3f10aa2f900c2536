"""Workers in this process, with a real hub, and the test or a real run as the trainer."""

import contextlib
import json
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import pandas as pd
import pytest
import torch
from hub_tools import eventually, hub_process, process_of, running_hub
from llm_tools import tiny_model, tiny_run
from task_tools import completions_api, json_server

from torchrl_ext import UsageError
from torchrl_ext.cli import main
from torchrl_ext.config import compose
from torchrl_ext.llm import worker_log
from torchrl_ext.llm.hub.client import TrainerClient
from torchrl_ext.llm.hub.messages import Admission, Trainer
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.llm.weights import publish
from torchrl_ext.llm.worker import work
from torchrl_ext.llm.worker_config import Options, WorkerConfig
from torchrl_ext.training.metrics_log import read_rows


@pytest.fixture
def model():
    return LanguageModel(compose("grpo", f"model.id={tiny_model()}").model, torch.device("cpu"))


def registration(model=None, **fields):
    shared = {
        "task": {"id": "hints", "kwargs": {"largest": 9, "tries": 2}},
        "model": model.config if model else {},
        "generation": {"max_new_tokens": 2},
        "group_size": 2,
        "prompts_per_round": 2,
        "max_staleness": 1,
    }
    published = str(Path("run/published").absolute())
    defaults = {"batch_size": 4, "max_token_len": 200, "run_id": "r", "checkpoint_dir": published}
    return Trainer(**defaults | fields | {"shared": shared | fields.get("shared", {})})


@contextlib.contextmanager
def trainer_at(address, model, **fields):
    Path("run").mkdir(exist_ok=True)
    Path("run/config.yaml").touch()
    publish(model, Path("run/published"), 0)
    with contextlib.closing(TrainerClient(address)) as trainer:
        trainer.register(registration(model, **fields))
        trainer.batch(0, wait=0)
        yield trainer


def started(*overrides, **options):
    future = Future()

    def run():
        try:
            future.set_result(work(*overrides, options=Options(**options)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def batch_from(trainer, worker, step=0):
    return eventually(lambda: worker.result() if worker.done() else trainer.batch(step, wait=0.1))


def test_a_worker_follows_the_weights_waits_its_turn_and_ends_with_the_run(tmp_path, model):
    with running_hub(tmp_path) as hub, trainer_at(hub.address, model) as trainer:
        worker = started(hub=hub.address)
        batches = [batch_from(trainer, worker)]
        eventually(lambda: trainer.status()["queue_size"] == 2)
        for weight in model.weights().values():
            weight.zero_()
        publish(model, Path("run/published"), 1)
        batches += [batch_from(trainer, worker, 1), batch_from(trainer, worker, 1)]
        eventually(lambda: trainer.status()["queue_size"] == 2)
        trainer.finish()
        assert worker.result(60) == 8  # It was never more than a batch ahead.
        assert trainer.status()["envs"] == 0
    assert [[group.policy_version for group in b] for b in batches] == [[0, 0], [0, 0], [1, 1]]
    logprobs = [p for group in batches[2] for row in group.inference_logprobs for p in row if p < 1]
    uniform = -torch.tensor(model.vocabulary).log().item()
    assert logprobs == pytest.approx([uniform] * len(logprobs))
    first = pd.read_csv("run/workers/hints/metrics.csv").set_index("frames").loc[0]
    masks = [mask for batch in batches[:2] for group in batch for mask in group.masks]
    length = sum(label != -100 for mask in masks for label in mask) / 8
    assert first["hints/instances/hints_0/episode_length"] == pytest.approx(length)
    assert first["hints/aggregated/episode_length_mean"] == pytest.approx(length)


def test_a_round_larger_than_the_hub_takes_at_once_still_arrives(tmp_path, model):
    with running_hub(tmp_path, max_groups=1) as hub, trainer_at(hub.address, model) as trainer:
        worker = started(hub=hub.address)
        assert len(batch_from(trainer, worker)) == 2
        trainer.finish()
        worker.result(60)


def test_a_worker_outlasts_a_killed_hub(tmp_path, model):
    with hub_process(tmp_path) as first, trainer_at(first.address, model) as trainer:
        worker = started(hub=first.address)
        batch_from(trainer, worker)
        first.kill()
        first.wait()
        port, other = (url.rpartition(":")[2] for url in (first.address, first.metrics_address))
        with hub_process(tmp_path, f"--port={port}", f"--metrics-port={other}"):
            publish(model, Path("run/published"), 1)
            for _ in range(2):
                eventually(lambda: batch_from(trainer, worker, 1)[-1].policy_version == 1)
            trainer.finish()
            worker.result(60)
    assert [row["step"] for row in read_rows(Path("run/workers/hints/metrics.csv"))] == ["0", "1"]


def test_a_worker_with_a_server_keeps_its_key_to_itself(tmp_path, model, monkeypatch, capsys):
    monkeypatch.setenv("SERVER_KEY", "sk-not-a-real-key")
    with (
        json_server(completions_api(model.network, model.tokenizer)) as (server, seen),
        running_hub(tmp_path) as hub,
        trainer_at(hub.address, model, run_id="", num_steps=1) as trainer,
    ):
        worker = started("out=mine", hub=hub.address, server=server, key_env="SERVER_KEY", name="a")
        assert all(group.inference_logprobs for group in batch_from(trainer, worker))
        trainer.batch(1, wait=0)  # A trainer written for Atropos ends by its count of steps.
        assert worker.result(60) >= 2
    assert {headers["Authorization"] for _, headers, _ in seen} == {"Bearer sk-not-a-real-key"}
    assert "a/instances/a_0/episode_return" in Path("mine/metrics.csv").read_text()
    written = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert b"sk-not" not in written + "".join(capsys.readouterr()).encode()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"checkpoint_dir": "/on/another/machine"}, "this machine does not see"),
        ({"max_token_len": 5, "shared": {"prompts_per_round": 100}}, "longer than the 5 tokens"),
    ],
)
def test_a_worker_that_cannot_help_says_why(tmp_path, model, fields, message):
    with running_hub(tmp_path) as hub, trainer_at(hub.address, model, **fields) as trainer:
        with pytest.raises(UsageError, match=message):
            started("task=arithmetic", hub=hub.address).result(60)
        assert trainer.status()["queue_size"] == 0


@pytest.mark.slow
def test_a_trainer_learns_from_a_worker(tmp_path, train):
    with hub_process(tmp_path) as hub:
        command = [sys.executable, "-m", "torchrl_ext", "worker", "--hub", hub.address]
        with process_of(*command, "task.id=llm_tools:first_letter") as worker:
            result = train(
                "grpo", *tiny_run(), f"hub.address={hub.address}", "eval.episodes=40", "out=run"
            )
            assert worker.wait(60) == 0
    assert result.eval_return > 0.6
    logged = pd.read_csv("run/workers/llm_tools_first_letter/metrics.csv")
    assert logged["llm_tools_first_letter/aggregated/episode_return_mean"][-10:].mean() > 0.6


def config_of(*overrides, **fields):
    return WorkerConfig(overrides, Options()).under(registration(**fields))


def test_the_command_line_wins_over_the_trainer():
    config = config_of("task.kwargs.tries=5", "generation.temperature=0.5", wandb_project="p")
    assert (config["task"]["id"], config["task"]["kwargs"]) == ("hints", {"largest": 9, "tries": 5})
    assert (config["generation"]["max_new_tokens"], config["generation"]["temperature"]) == (2, 0.5)
    assert (config["logger"]["project"], config["logger"]["name"]) == ("p", "local")
    assert config_of("task=format")["task"]["kwargs"] == {}


def test_the_hub_cannot_run_code_read_variables_or_turn_on_uploads():
    with pytest.raises(UsageError, match=r"Start it with task\.id=lab:task"):
        config_of(shared={"task": {"id": "lab:task"}})
    task = {"id": "qa", "kwargs": {"instruction": "${oc.env:HOME}"}}
    config = config_of(shared={"task": task, "tracing": True, "logger": {"name": "wandb"}})
    assert config["task"]["kwargs"] == task["kwargs"]
    assert (config["tracing"], config["logger"]["name"]) == (False, "local")
    task = {"id": "llm_tools:first_letter", "kwargs": {"n": 1}}
    own = config_of(f"task.id={task['id']}", shared={"task": task})
    assert own["task"]["kwargs"] == {"n": 1}


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("optim.lr=1", "A worker has no key optim.lr"),
        ("task=formt", "Did you mean 'format'"),
        ("task.id=formt", "Did you mean 'format'"),
        ("--name=../up", "--name takes"),
        ("--weight=0", "--weight must be above 0"),
        ("--key-env=KEY", "need a --server"),
    ],
)
def test_a_mistake_is_named_before_any_trainer_comes(tmp_path, capsys, argument, message):
    with running_hub(tmp_path) as hub, pytest.raises(SystemExit):
        main(["worker", "--hub", hub.address, argument])
    assert message in capsys.readouterr().err


def log_opener(*overrides, run_id="r"):
    trainer = registration(run_id=run_id, wandb_group="the-group")
    fields = dict.fromkeys(Admission.__struct_fields__) | {"trainer": trainer}
    return worker_log.opener(config_of(*overrides, wandb_group="the-group"), Admission(**fields))[0]


def test_each_step_is_logged_once_though_the_old_logger_wakes_up():
    stalled, heir = log_opener("out=log")(), log_opener("out=log")()
    stalled.write(0, {"a": 1})
    assert heir.last_step() == 0
    heir.write(1, {"a": 2, "b": 3})
    stalled.write(1, {"a": 9})
    stalled.write(2, {"a": 4})
    assert Path("log/metrics.csv").read_text() == "frames,step,a,b\n0,0,1,\n4,1,2,3\n8,2,4,\n"


def test_a_folder_that_holds_something_else_is_refused():
    log_opener("out=log")
    Path("run").mkdir()
    Path("run/metrics.csv").write_text("frames\n1\n")
    for out, run_id in (("log", "another"), ("run", "r")):
        with pytest.raises(UsageError, match="holds another run"):
            log_opener(f"out={out}", run_id=run_id)
    assert [file.name for file in Path("run").iterdir()] == ["metrics.csv"]


@pytest.fixture
def _wandb(tmp_path, monkeypatch):
    import wandb

    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb"))
    yield
    wandb.teardown()


@pytest.mark.usefixtures("_wandb")
def test_wandb_gets_the_trainers_figures_but_no_weights_or_prompts(train):
    result = train("grpo", *tiny_run(), "frames=32", "logger=wandb")
    (record,) = result.dir.glob("wandb/offline-run-*/*.wandb")
    prompt = json.loads((result.dir / "samples.jsonl").read_text().splitlines()[0])["messages"][0]
    sent = [text.encode() in record.read_bytes() for text in ("eval_return", "agent.pt")]
    assert sent == [True, False]
    assert json.dumps(prompt["content"]).encode() not in record.read_bytes()


@pytest.mark.usefixtures("_wandb")
def test_an_heir_on_another_machine_goes_on_with_the_same_wandb_run():
    ids = []
    for step, out in enumerate(("one", "two")):
        log = log_opener("logger=wandb", f"out={out}")()
        log.write(step, {f"hints/aggregated/from_{out}": 1})
        log.close()
        ids.append(json.loads(Path(out, "trackers.json").read_text())["wandb"])
        (record,) = Path(out).glob(f"wandb/offline-run-*/run-{ids[-1]}.wandb")
        assert all(text.encode() in record.read_bytes() for text in (f"from_{out}", "the-group"))
    assert ids[0] == ids[1]

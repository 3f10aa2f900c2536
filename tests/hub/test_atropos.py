"""Against atroposlib itself. Run by `make test-atropos`."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest
import requests
import torch
from hub_tools import Caller, eventually, group, process_of, running_hub
from llm_tools import tiny_model, tiny_run

import torchrl_ext as tx
from torchrl_ext.config import compose
from torchrl_ext.llm.model import LanguageModel

PYTHON = Path(__file__).parents[2] / ".venv-atropos/bin/python"
OFFLINE = {"WANDB_MODE": "disabled", "HF_HUB_OFFLINE": "1"}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PYTHON.exists(), reason="needs the environment of make test-atropos"),
]


def letters_env(address, **options):
    script, model = Path(__file__).with_name("atropos_env.py"), tiny_model(characters="abc0123")
    return process_of(PYTHON, script, address, model, env=os.environ | OFFLINE, **options)


def conversation(hub):
    env = {"desired_name": "a", "weight": 2, "max_token_length": 64, "group_size": 4}
    yield from map(hub.get, ["/", "/info", "/wandb_info", "/status", "/latest_example"])
    yield hub.post("/register-env", env)
    hub.register(8, starting_step=2)
    hub.register(16)
    yield from map(hub.get, ["/info", "/wandb_info", "/batch"])
    yield hub.post("/register-env", env)
    yield hub.post("/register-env", env | {"weight": 1, "min_batch_allocation": 0.5})
    yield hub.send(0, env_id=0, inference_logprobs=[[1, -0.5, -0.25]] * 4, unknown="dropped")
    yield hub.post("/scored_data_list", [group(4, 1, env_id=0), group(2, 2, env_id=1)])
    yield from (hub.get("/batch"), hub.get("/status"), hub.env_status(0), hub.env_status(1))
    yield hub.send(3, size=2, env_id=1)
    yield from (hub.get("/latest_example"), hub.env_status(0), hub.env_status(1))
    yield sorted(hub.get("/batch")["batch"], key=lambda one: one["tokens"])
    yield from (hub.post("/disconnect-env", {"env_id": 1}), hub.env_status(0), hub.get("/status"))
    yield hub.request("GET", "/reset_data").text
    yield from map(hub.get, ["/wandb_info", "/status"])


def without_additions(ours, theirs):
    if isinstance(ours, dict):
        return {key: without_additions(ours[key], value) for key, value in theirs.items()}
    if isinstance(ours, list):
        return [without_additions(*pair) for pair in zip(ours, theirs, strict=True)]
    return ours


def test_the_same_calls_get_the_same_replies_as_from_atroposs_server(hub):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--host=127.0.0.1", f"--port={port}", "--no-access-log"]
    with process_of(PYTHON, "-m", "uvicorn", "atroposlib.api:app", *options):
        peer = Caller(f"http://127.0.0.1:{port}")

        def is_up():
            with contextlib.suppress(requests.ConnectionError):
                return peer.get("/")

        eventually(is_up)
        theirs = list(conversation(peer))
    assert without_additions(list(conversation(hub)), theirs) == theirs


def test_an_env_with_a_token_loses_no_group_while_the_trainer_stalls(tmp_path):
    with running_hub(tmp_path, token="s3cret", max_groups=4) as served:
        hub = Caller(served.address.replace("//", "//hub:s3cret@"))
        hub.begin(8)
        with letters_env(hub.address, stderr=subprocess.PIPE) as env:
            eventually(lambda: hub.get("/status")["queue_size"] == 4, 180)
            time.sleep(5)  # Longer than its three tries would last, had it been refused.
            assert hub.get("/status")["queue_size"] == 4
            batches = [eventually(lambda: hub.get("/batch")["batch"], 20) for _ in range(10)]
            eventually(lambda: hub.env_status(0)["pause"])
            time.sleep(2)
            assert env.poll() is None
            env.kill()
            sent, errors = env.communicate()
        hub.register(4, starting_step=10)
        while batch := hub.get("/batch?wait=0.5")["batch"]:
            batches.append(batch)
    received = [one["group_overrides"]["number"] for batch in batches for one in batch]
    assert sorted(received) == sorted(map(int, sent.split()))
    assert len(received) <= 20 + 4 + 8
    assert "Failed to send" not in errors


def test_grpo_learns_from_an_envs_groups(tmp_path):
    with running_hub(tmp_path) as hub, letters_env(hub.address, stdout=subprocess.DEVNULL):
        settings = f"hub.address={hub.address}", "hub.max_staleness=50", f"out={tmp_path}/run"
        result = tx.train("grpo", *tiny_run(), "task.id=null", "frames=640", *settings)
    agent = tx.load(result.dir)
    assert agent.act("a0123").startswith("b")
    untrained = LanguageModel(compose("grpo", *tiny_run()).model, torch.device("cpu"))
    agent.model.load_weights(untrained.weights())
    assert not agent.act("a0123").startswith("b")

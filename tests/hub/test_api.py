"""The endpoints, as Atropos's clients use them."""

import gzip
import json
import subprocess
import sys

import pytest
from hub_tools import eventually, group

RECEIVED = {"status": "received"}


def test_before_a_trainer_registers(hub):
    assert hub.get("/info") == {"batch_size": -1, "max_token_len": -1}
    assert hub.get("/wandb_info") == {"group": None, "project": None}
    assert hub.get("/status").items() >= {"current_step": 0, "queue_size": 0}.items()
    assert hub.get("/batch").items() >= {"status": "error", "batch": []}.items()
    assert hub.get("/latest_example")["tokens"] == []
    assert hub.post("/disconnect-env", {"env_id": 0})["status"] == "failure"
    assert hub.request("GET", "/register").status_code == 405
    assert hub.request("GET", "/batches").status_code == 404


def test_envs_wait_for_the_first_call_for_a_batch_and_get_numbered_names(hub):
    env = {"desired_name": "sums", "weight": 1, "max_token_length": 64, "group_size": 4}
    assert hub.register(starting_step=3)["uuid"] > 2**64
    assert hub.post("/register-env", env) == {"status": "wait for trainer to start"}
    assert hub.batch() is None
    replies = [hub.post("/register-env", env | {"desired_name": n}) for n in ("a", "b", "a")]
    assert [(r["env_id"], r["wandb_name"]) for r in replies] == [(0, "a_0"), (1, "b_0"), (2, "a_1")]
    run = {"checkpoint_dir": "weights", "starting_step": 3, "checkpoint_interval": 5}
    assert replies[0].items() >= {"status": "success", "num_steps": 50, **run}.items()
    assert hub.get("/info") == {"batch_size": 8, "max_token_len": 64}
    assert hub.get("/wandb_info") == {"group": "g", "project": "p"}


def test_a_group_comes_back_whole_with_every_field_plain_or_gzipped(hub):
    hub.begin(2)
    sent = group(
        1,
        inference_logprobs=[[1.0, -0.1, -1e-30]],
        advantages=[],
        messages=[[{"role": "user", "content": 'é\n"😀', "reward": None}]],
        overrides=[{"temperature": 0.7}],
        images=["AAAA"],
        distill_token_ids=[[[1, 2]]],
        distill_logprobs=[[[-0.5, -1.0]]],
    )
    packed = gzip.compress(json.dumps([sent]).encode())
    assert hub.post("/scored_data", sent) == RECEIVED
    reply = hub.request("POST", "/scored_data_list", packed, headers={"Content-Encoding": "gzip"})
    assert reply.json() == {"status": "received", "groups_processed": 1}
    absent = dict.fromkeys(["ref_logprobs", "generation_params", "group_overrides", "env_id"])
    assert hub.get("/batch")["batch"] == [sent | absent | {"policy_version": 0}] * 2
    assert hub.get("/latest_example") == sent | absent | {"policy_version": 0}


def test_true_as_a_score_and_a_whole_float_as_a_token_are_taken(hub):
    hub.post("/scored_data", {"tokens": [[7.0]], "masks": [[7]], "scores": [True]})
    assert (
        b'"tokens":[[7]],"masks":[[7]],"scores":[1.0]'
        in hub.request("GET", "/latest_example").content
    )


def test_an_integer_of_128_bits_is_kept(hub):
    hub.begin(1)
    hub.send(0, size=1, group_overrides={"id": 2**127 + 1})
    assert hub.get("/batch")["batch"][0]["group_overrides"] == {"id": 2**127 + 1}


def test_batches_come_oldest_first_one_step_each_and_groups_are_stamped(hub):
    hub.begin(8, starting_step=10)
    hub.send(0, 1, 2)
    assert hub.batch() == [0, 1]
    assert hub.get("/status").items() >= {"current_step": 11, "queue_size": 1}.items()
    hub.send(3, 4)
    hub.send(5, policy_version=2)
    versions = [one["policy_version"] for _ in range(2) for one in hub.get("/batch")["batch"]]
    assert versions == [10, 11, 11, 2]
    assert hub.batch() is None
    assert hub.get("/status")["current_step"] == 13


def test_short_groups_wait_until_they_add_up(hub):
    hub.begin(4)
    env = hub.env(4)
    assert hub.send(0, size=3, env_id=env) == [{"status": "buffered", "buffer_size": 3}]
    reply = hub.post("/scored_data_list", [group(2, 1, env_id=env)])
    assert reply == RECEIVED | {"groups_processed": 1, "buffered": 1, "last_buffer_size": 5}
    assert hub.get("/status")["queue_size"] == 0
    assert hub.send(2, size=1, env_id=env) == [{"status": "buffered", "buffer_size": 2}]
    assert hub.batch() == [0, 2]


def test_groups_that_never_add_up_to_their_envs_size_are_still_trained_on(hub):
    hub.begin(18)
    env = hub.env(4)
    hub.send(*range(6), size=3, env_id=env)
    assert hub.batch() == [0, 1, 2, 3, 4, 5]
    hub.send(6, 7, 8, size=6, env_id=env)
    assert hub.batch() == [6, 7, 8]


def test_weights_follow_length_and_weight_over_connected_envs(hub):
    hub.begin()
    envs = [hub.env(weight=1, max_token_length=100), hub.env(weight=2, max_token_length=150)]
    envs.append(hub.env(weight=-1))
    assert [hub.env_status(env)["env_weight"] for env in envs] == [0.25, 0.75, 0.01]
    assert hub.post("/disconnect-env", {"env_id": 1}) == {"status": "success"}
    assert hub.get("/status-env?env_id=0")["env_weight"] == 1
    hub.post("/disconnect-env", {"env_id": 0})
    assert hub.env_status(2)["env_weight"] == 0.01
    assert hub.request("GET", "/status-env?env_id=9").status_code == 404


def test_an_envs_queue_counts_other_envs_past_their_minimum_with_groups_of_one_too(hub):
    hub.begin(8)
    own, other = hub.env(1), hub.env(1, min_batch_allocation=0.25)
    hub.send(0, size=1, env_id=own)
    hub.send(*range(5), size=1, env_id=other)
    expected = {"queue_size": 1 + 5 - 2, "self_queue_size": 1, "unallocated_fraction": 0.75}
    assert hub.env_status(own).items() >= expected.items()


@pytest.mark.parametrize("departure", ["disconnect", "silence"])
def test_a_batch_waits_for_a_minimum_allocation_only_while_its_env_is_there(start, departure):
    hub = start(env_timeout=1 if departure == "silence" else 100)
    hub.begin(8)
    rare = hub.env(2, min_batch_allocation=0.25)
    hub.send(*range(7), size=2)
    hub.send(9, size=2, env_id=rare)
    assert hub.batch() == [0, 1, 2, 9]
    if departure == "disconnect":
        assert hub.batch() is None
        hub.post("/disconnect-env", {"env_id": rare})
    assert eventually(hub.batch) == [3, 4, 5, 6]


def test_a_group_size_that_fills_no_batch_is_pointed_out(hub, capsys):
    hub.begin(8)
    hub.env(3)
    assert "groups of 3, which add up to no batch of 8" in capsys.readouterr().err


def test_the_hub_imports_neither_torch_nor_wandb():
    code = "import sys, torchrl_ext.llm.hub.server; print({'torch', 'wandb'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"

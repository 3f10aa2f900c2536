"""Push-back, kills, a full disk, and one run after another."""

import contextlib
import resource
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
from hub_tools import Caller, eventually, group, hub_process, running_hub

from torchrl_ext.errors import UsageError
from torchrl_ext.llm.groups import ScoredGroup
from torchrl_ext.llm.hub.client import RunReplacedError, TrainerClient, WorkerClient
from torchrl_ext.llm.hub.messages import Env, Trainer


def drained(hub):
    return [tag for batch in iter(hub.batch, None) for tag in batch]


@pytest.mark.parametrize("limit", [{"max_groups": 4}, {"max_queue_mb": 4.5 * 255 / 2**20}])
def test_envs_are_paused_at_half_the_limit_and_refused_at_the_limit(start, limit):
    hub = start(**limit)
    hub.begin(4)
    env, fractions = hub.env(), []
    for tag in range(4):
        assert hub.send(tag, env_id=env) == [{"status": "received"}]
        fractions.append(hub.env_status(env)["unallocated_fraction"])
    assert (fractions[0], fractions[2:]) == (1, [0, 0])
    refusal = hub.request("POST", "/scored_data?wait=0", group(env_id=env))
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (503, "1")
    assert hub.request("POST", "/scored_data_list", [group()] * 5).status_code == 413
    assert drained(hub) == [0, 1, 2, 3]
    assert not hub.env_status(env)["pause"]


def test_a_full_queue_holds_a_request_until_there_is_room_even_if_its_sender_leaves(start):
    hub = start(max_groups=1)
    hub.begin(4)
    hub.send(0)
    with pytest.raises(requests.Timeout):
        hub.request("POST", "/scored_data?wait=1.5", group(tag=1), timeout=0.1)
    assert hub.request("POST", "/scored_data?wait=1.6", group(tag=9)).status_code == 503
    with ThreadPoolExecutor() as pool:
        held = pool.submit(hub.post, "/scored_data", group(tag=2))
        assert sorted(eventually(hub.batch)[0] for _ in range(3)) == [0, 1, 2]
        assert held.result() == {"status": "received"}


def test_a_queue_that_one_env_has_filled_still_takes_anothers_minimum(start):
    hub = start(max_groups=4)
    hub.begin(8)
    eager, rare = hub.env(), hub.env(min_batch_allocation=0.5)
    assert "detail" in hub.send(*range(5), env_id=eager)[4]
    assert [hub.env_status(env)["pause"] for env in (eager, rare)] == [True, False]
    assert [list(reply) for reply in hub.send(8, 9, env_id=rare)] == [["status"], ["detail"]]
    assert hub.batch() == [0, 8]


def test_envs_go_on_when_a_minimum_leaves_a_gap_that_no_queued_group_fits(start):
    hub = start(max_groups=2)
    hub.begin(8)
    rare, large = hub.env(2, min_batch_allocation=0.25), hub.env(8)
    hub.send(0, size=2, env_id=rare)
    hub.send(9, size=8, env_id=large)
    assert hub.batch() is None
    for tag in (1, 2, 3):
        assert hub.env_status(rare).items() >= {"batches_ahead": 0, "pause": False}.items()
        assert hub.send(tag, size=2, env_id=rare) == [{"status": "received"}]
    assert hub.env_status(rare)["pause"]
    assert hub.batch() == [0, 1, 2, 3]


def test_a_limit_below_one_batch_does_not_stop_the_run(start):
    hub = start(max_groups=1)
    hub.begin(12)
    assert "detail" in hub.send(0, 1, 2, 3)[3]
    assert hub.batch() == [0, 1, 2]


def test_what_was_acknowledged_survives_a_kill_in_mid_stream(tmp_path):
    acknowledged = []

    def stream():
        with contextlib.suppress(requests.RequestException):
            for tag in range(2, 10_000):
                hub.send(tag, env_id=env)
                acknowledged.append(tag)

    with hub_process(tmp_path) as process:
        hub = Caller(process.address)
        hub.begin(4)
        env = hub.env()
        hub.send(0, env_id=env)
        assert hub.batch() == [0]
        hub.send(1, size=2, env_id=env)
        sender = threading.Thread(target=stream)
        sender.start()
        eventually(lambda: len(acknowledged) > 20)
    sender.join()
    assert stat.S_IMODE((tmp_path / "hub/hub.sqlite").stat().st_mode) == 0o600
    with running_hub(tmp_path) as again:
        hub = Caller(again.address)
        assert hub.env_status(env)["current_step"] == 1
        assert drained(hub) in (acknowledged, [*acknowledged, acknowledged[-1] + 1])
        hub.send(0, size=2)
        assert hub.batch() == [1, 0]


def test_a_restarted_hub_takes_metrics_where_its_workers_expect(tmp_path):
    with running_hub(tmp_path) as first:
        pass
    with hub_process(tmp_path) as second:
        assert second.metrics_address == first.metrics_address


def test_a_full_disk_gives_an_error_and_the_trainer_can_still_drain_the_queue(tmp_path):
    with hub_process(tmp_path) as process:
        hub = Caller(process.address)
        hub.begin(4)
        worker = WorkerClient(process.address)
        worker.register(Env(group_size=4, max_token_length=9))
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
        large = [group(tag=tag, images="x" * 50_000) for tag in range(20)]
        replies = [hub.request("POST", "/scored_data", one) for one in large]
        assert {reply.status_code for reply in replies} == {200, 507}
        assert "Nothing was stored" in replies[-1].text
        assert not worker.send([ScoredGroup(**large[0])], wait=0)
        assert drained(hub) == [tag for tag, reply in enumerate(replies) if reply.ok]
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert hub.send(99) == [{"status": "received"}]
    with running_hub(tmp_path) as again:
        assert drained(Caller(again.address)) == [99]


def test_memory_stays_flat_while_the_trainer_stalls_and_sigterm_ends_the_hub(tmp_path):
    with hub_process(tmp_path) as process:
        hub, sizes = Caller(process.address), []
        hub.begin(4)
        for count in (10, 60):
            hub.send(*range(count), images="x" * 2**20)
            sizes.append(psutil.Process(process.pid).memory_info().rss)
        assert hub.get("/status")["queue_bytes"] > 70 * 2**20
        assert sizes[1] - sizes[0] < 10 * 2**20
        process.terminate()
        assert process.wait() == 0


def test_groups_sent_before_the_first_registration_are_kept_and_the_first_rank_counts(hub):
    hub.send(0, 1)
    hub.register(8)
    hub.register(4)
    assert hub.batch() == [0, 1]


def test_a_resumed_run_keeps_its_envs_and_the_groups_up_to_its_checkpoint(hub):
    hub.begin(4, run_id="a")
    env = hub.env()
    for version in range(4):
        hub.send(version, env_id=env, policy_version=version)
    hub.get("/batch?step=3")
    hub.register(4, run_id="a", starting_step=2, checkpoint_dir="moved")
    assert hub.env_status(env)["current_step"] == 2
    assert drained(hub) == [1, 2]


def test_an_atropos_trainer_that_starts_over_keeps_its_envs_but_no_groups(hub):
    hub.begin(4)
    env = hub.env()
    hub.send(0, 1, env_id=env)
    hub.batch()
    hub.begin(4)
    hub.send(2, env_id=env)
    assert drained(hub) == [2]


@pytest.mark.parametrize("change", [{"run_id": "b"}, {"checkpoint_dir": "other"}, "reset"])
def test_a_new_run_gets_nothing_from_the_old_one_or_its_envs(hub, change):
    hub.begin(4)
    env = hub.env()
    hub.send(0, env_id=env)
    hub.send(1, size=2, env_id=env)
    if change == "reset":
        assert hub.request("GET", "/reset_data").text == "Reset successful"
        assert hub.get("/info")["batch_size"] == -1
    hub.begin(2, **({} if change == "reset" else change))
    assert hub.env(2) != env
    assert hub.request("POST", "/scored_data", group(2, env_id=env)).status_code == 410
    assert hub.get("/status")["queue_bytes"] == 0
    assert hub.get("/latest_example")["tokens"] == []


def test_a_restarted_hub_admits_no_new_env_to_a_run_that_has_not_come_back(tmp_path):
    with running_hub(tmp_path) as first:
        Caller(first.address).begin(4)
    with running_hub(tmp_path) as second:
        assert WorkerClient(second.address).register(Env(group_size=4, max_token_length=9)) is None
        Caller(second.address).begin(12, checkpoint_dir="other")
        assert Caller(second.address).get("/info")["batch_size"] == 12


def test_the_clients_of_a_trainer_and_a_worker(start):
    address, one = start(max_groups=2).address, ScoredGroup(**group(2))
    trainer, worker = TrainerClient(address), WorkerClient(address.removeprefix("http://"))
    trainer.register(Trainer(batch_size=2, max_token_len=9, run_id="a", shared={"model": "m"}))
    assert worker.trainer() is None
    assert trainer.batch(step=7, wait=0) is None
    assert worker.trainer().run_id == "a"
    admission = worker.register(Env(desired_name="sums", group_size=2, max_token_length=9))
    assert (admission.wandb_name, admission.trainer.shared) == ("sums_0", {"model": "m"})
    assert [worker.send([one], wait=0) for _ in range(3)] == [True, True, False]
    assert worker.status().batches_ahead == 2
    for _ in range(2):
        assert trainer.batch(step=7) == [ScoredGroup(**group(2), env_id=0, policy_version=7)]
    trainer.finish()
    assert (worker.status().current_step, worker.status().finished) == (7, True)
    TrainerClient(address).register(Trainer(batch_size=2, max_token_len=9, run_id="b"))
    for call in (worker.status, trainer.finish, lambda: trainer.batch(8)):
        with pytest.raises(RunReplacedError):
            call()
    worker.close()


def test_a_client_says_when_no_hub_answers(tmp_path):
    with running_hub(tmp_path) as hub:
        client = TrainerClient(hub.address, patience=1e6, must_stop=lambda: True)
    with pytest.raises(UsageError, match="Start one with: torchrl-ext hub"):
        client.status()
    with pytest.raises(UsageError, match="address is like"):
        TrainerClient("127.0.0.1:port").status()

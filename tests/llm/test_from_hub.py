"""The trainer on a real hub's batches."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hub_tools import running_hub
from llm_tools import tiny_run

import torchrl_ext as tx
from torchrl_ext.errors import Interrupted
from torchrl_ext.llm.groups import ScoredGroup
from torchrl_ext.llm.hub.client import WorkerClient
from torchrl_ext.llm.hub.messages import Env

A, B, USER, ASSISTANT = 5, 6, 1, 2
PROMPT = [USER, 8, 0, ASSISTANT]


def pair(good=B, **fields):
    """As a plain Atropos env sends it, with no log-probabilities and no version."""
    replies = [[good, 0], [A, 0]]
    masks = [[-100] * len(PROMPT) + reply for reply in replies]
    return ScoredGroup([PROMPT + reply for reply in replies], masks, [1, -1], **fields)


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path) as running:
        yield running


def settings(hub):
    sizes = ("group_size=2", "prompts_per_round=2", "log_every=4", "out=run")
    return (*tiny_run(), *sizes, f"hub.address={hub.address}")


@contextlib.contextmanager
def worker(hub, play):
    """Calls `play(client, reach)` in a thread. `reach(step)` waits for the trainer's step."""
    client, is_over = WorkerClient(hub.address), threading.Event()

    def until(condition):
        while not condition():
            assert not is_over.is_set()
            time.sleep(0.005)

    def work():
        until(lambda: client.register(Env(group_size=2, max_token_length=64)))
        try:
            play(client, lambda step: until(lambda: client.status().current_step == step))
        except Exception:
            if not is_over.is_set():
                os.kill(os.getpid(), signal.SIGTERM)  # or the trainer would wait for ever
            raise

    with ThreadPoolExecutor(1) as pool, contextlib.closing(client):
        done = pool.submit(work)
        try:
            yield client
        finally:
            is_over.set()
            done.result()


@pytest.mark.parametrize("recipe", ["grpo", "expert_iteration"])
def test_plain_atropos_groups_are_learned_from_with_no_task(train, hub, recipe):
    def play(client, reach):
        for step in range(12):
            reach(step)
            assert os.listdir("run/published") == [f"{step}.safetensors"]  # noqa: PTH208
            client.send([pair(), pair()])

    with worker(hub, play) as client:
        result = train(recipe, *settings(hub), "task.id=null", "frames=48")
        assert client.status().finished
    assert (result.eval_return, result.summary["updates"]) == (None, 12)
    assert tx.load("run").act("0").startswith("b")
    assert not Path("run/published").exists()


def test_stale_groups_are_dropped_and_counted(train, hub):
    def play(client, reach):
        for step, versions in enumerate([(0, 0), (0, 1), (0, 2, 0, 1)]):
            reach(step)
            client.send([pair(policy_version=version) for version in versions])

    with worker(hub, play):
        metrics = train("grpo", *settings(hub), "frames=12", "hub.max_staleness=1").metrics[1:]
    assert metrics.frames.tolist() == [4, 8, 12]
    assert metrics.stale_groups.tolist() == [0, 0, 2]
    assert metrics.staleness.tolist() == [0, 0.5, 0.5]


def test_ctrl_c_while_waiting_saves_and_the_queue_outlasts_it(train, hub):
    def play(client, reach):
        client.send([pair(), pair(), pair()])
        reach(1)
        os.kill(os.getpid(), signal.SIGINT)

    with worker(hub, play) as client:
        with pytest.raises(Interrupted, match="Stopped at frame 4"):
            train("grpo", *settings(hub), "frames=8")
        client.send([pair()])
        assert tx.train("grpo", "resume=run").frames == 8


def test_a_token_outside_the_vocabulary_is_refused_and_nothing_is_lost(train, hub):
    def play(client, reach):
        client.send([pair(), pair(), pair(), pair(good=50_000)])

    message = r"Env 0 sent the token id 50,000, and model.id=\S+ has only 12 tokens"
    with worker(hub, play), pytest.raises(tx.UsageError, match=message):
        train("grpo", *settings(hub), "frames=8")
    assert Path("run/checkpoints/4.pt").exists()

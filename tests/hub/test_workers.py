"""Three processes of `torchrl-ext worker`, with a real trainer's registration and a tiny model."""

import contextlib
import signal
import sys

import pandas as pd
import pytest
import torch
from hub_tools import eventually, process_of, running_hub
from llm_tools import tiny_model

from torchrl_ext.config import compose
from torchrl_ext.llm.hub.client import TrainerClient
from torchrl_ext.llm.hub.messages import Trainer
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.llm.weights import publish
from torchrl_ext.training.metrics_log import read_rows


@pytest.mark.slow
def test_one_series_with_a_slow_worker_a_late_one_and_the_logging_one_killed(tmp_path):
    model = LanguageModel(compose("grpo", f"model.id={tiny_model()}").model, torch.device("cpu"))
    published, log, step = tmp_path / "published", tmp_path / "log", 0
    publish(model, published, 0)
    shared = {"model": model.config, "task": {"id": "arithmetic"}, "max_staleness": 2}
    shared |= {"generation": {"max_new_tokens": 8}, "group_size": 2, "prompts_per_round": 3}
    with running_hub(tmp_path) as hub, contextlib.ExitStack() as stack:
        trainer = TrainerClient(hub.address)
        sizes = {"batch_size": 6, "max_token_len": 200}
        trainer.register(Trainer(**sizes, checkpoint_dir=str(published), run_id="r", shared=shared))
        trainer.batch(0, wait=0)

        def instances():
            return {k: v for s in list(hub.relay.series.values()) for k, v in s.instances.items()}

        def logged_steps():
            path = log / "metrics.csv"
            return [row["step"] for row in read_rows(path)] if path.exists() else []

        def join():
            known = len(instances())
            command = [sys.executable, "-m", "torchrl_ext", "worker", "--hub", hub.address]
            worker = stack.enter_context(process_of(*command, f"out={log}", "threads=1"))
            eventually(lambda: len(instances()) > known, 180)
            return worker

        def train(*env_ids):
            """One step, which lasts until each of these workers has played in it."""
            nonlocal step
            step += 1
            publish(model, published, step)
            awaited = set(env_ids)
            while awaited:
                batch = eventually(lambda: trainer.batch(step))
                awaited -= {group.env_id for group in batch if group.policy_version == step}

        first, slow = join(), join()
        train(0, 1)
        slow.send_signal(signal.SIGSTOP)
        train(0)
        train(0)
        assert "1" not in logged_steps()
        slow.send_signal(signal.SIGCONT)
        train(0, 1)
        late = join()
        train(0, 1, 2)
        train(0, 1, 2)
        eventually(lambda: "5" in logged_steps())
        first.kill()
        train(1, 2)
        train(1, 2)
        trainer.finish()
        assert (slow.wait(60), late.wait(60)) == (0, 0)
    rows = pd.read_csv(log / "metrics.csv", index_col="step")
    assert list(rows.index) == list(range(9))
    each = rows.filter(regex="instances/.*/rollouts_per_second")
    assert each.notna().sum(axis=1)[[1, 5, 7, 8]].tolist() == [2, 3, 2, 2]
    summary = {"mean": each.mean(axis=1), "std": each.std(axis=1, ddof=0)}
    for kind, values in (summary | {"min": each.min(axis=1), "max": each.max(axis=1)}).items():
        aggregated = rows[f"arithmetic/aggregated/rollouts_per_second_{kind}"]
        assert aggregated[1:].tolist() == pytest.approx(values[1:].tolist(), rel=1e-4, abs=0.01)

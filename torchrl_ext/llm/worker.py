"""`torchrl-ext worker`: plays a task for the hub's trainer, until its run ends."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import torch

from torchrl_ext.envs.watchdog import watching
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.graph import cpu
from torchrl_ext.llm import worker_log
from torchrl_ext.llm.generation import LocalGenerator
from torchrl_ext.llm.groups import UNTRAINED, ScoredGroup
from torchrl_ext.llm.hub.client import WorkerClient
from torchrl_ext.llm.hub.messages import Env, EnvStatus, Trainer
from torchrl_ext.llm.metrics import Metrics
from torchrl_ext.llm.model import LanguageModel, load_tokenizer
from torchrl_ext.llm.remote import RemoteGenerator
from torchrl_ext.llm.rollouts import Generator, play
from torchrl_ext.llm.tasks import Task, make_task
from torchrl_ext.llm.traces import Traces
from torchrl_ext.llm.weights import follow
from torchrl_ext.llm.worker_config import Options, WorkerConfig
from torchrl_ext.seeding import derive_seed, seed_everything
from torchrl_ext.training.hardware import choose_device, tuned_process

_SECONDS_BETWEEN_LOOKS = 0.1
_ATROPOS_BATCHES_AHEAD = 3
_MOST_TOO_LONG_IN_A_ROW = 100


def work(*overrides: str, options: Options) -> int:
    """Gives the number of groups that the hub took."""
    settings = WorkerConfig(overrides, options)
    with contextlib.ExitStack() as cleanup:
        client = WorkerClient(options.hub, options.patience)
        cleanup.callback(client.close)
        trainer = _waited_for(client.trainer)
        config = settings.under(trainer)
        task, device = make_task(config["task"]), choose_device(config["device"])
        cleanup.enter_context(tuned_process(device))
        cleanup.enter_context(watching(config["task"]["timeout"], "task"))
        if config["threads"] != "auto":
            torch.set_num_threads(config["threads"])
        generator = _generator(config, options, device, cleanup)
        # Only now, since the hub holds back batches and metrics for those that have registered.
        env = Env(
            desired_name=config["name"],
            group_size=config["group_size"],
            max_token_length=trainer.max_token_len,
            weight=options.weight,
            min_batch_allocation=options.min_share,
        )
        if _waited_for(partial(client.register, env)).trainer.run_id != trainer.run_id:
            raise UsageError("Another run has taken the hub. Start the worker again.")
        return cpu.on_onednn(_Worker(config, task, generator, client, cleanup).run)()


def _waited_for(ask: Callable[[], Any]) -> Any:
    if (answer := ask()) is None:
        notify("Waiting for a trainer to start at the hub.")
    while answer is None:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        answer = ask()
    return answer


def _generator(
    config: dict[str, Any], options: Options, device: torch.device, cleanup: contextlib.ExitStack
) -> Generator:
    generation = config["generation"]
    if not options.server:
        model = LanguageModel(config["model"], device, generation["temperature"])
        return LocalGenerator(model, generation)
    remote = RemoteGenerator(
        options.server,
        load_tokenizer(config["model"]["id"]),
        max_new_tokens=generation["max_new_tokens"],
        temperature=generation["temperature"],
        model=options.server_model,
        key_variable=options.key_env,
        patience=options.patience,
    )
    return cleanup.enter_context(contextlib.closing(remote))


class _Worker:
    def __init__(
        self,
        config: dict[str, Any],
        task: Task,
        generator: Generator,
        client: WorkerClient,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self._config, self._task, self._generator, self._client = config, task, generator, client
        admission, name = client.admission, config["name"]
        self._trainer: Trainer = admission.trainer
        self._seed = derive_seed(
            config["seed"], "worker", admission.env_id, admission.starting_step
        )
        self._played = self._too_long_in_a_row = 0
        open_log, folder = worker_log.opener(config, admission)
        self._traces = Traces(config, instance=admission.wandb_name, env_id=admission.env_id)
        cleanup.callback(self._traces.close)
        address = client.metrics_address
        self._metrics = Metrics(address, admission.run_key, name, admission.wandb_name, open_log)
        cleanup.callback(self._metrics.close)
        notify(f"Working as {admission.wandb_name}. The metrics of {name} go to {folder}")

    def run(self) -> int:
        seed_everything(self._seed)
        sent, groups = 0, list[ScoredGroup]()
        most_ahead = max(1, self._trainer.shared.get("max_staleness", _ATROPOS_BATCHES_AHEAD))
        while not self._is_over(status := self._client.status()):
            self._metrics.record(status.current_step, {})  # Nobody need wait for one that is idle.
            if not groups:
                if status.pause or status.batches_ahead >= most_ahead:
                    time.sleep(_SECONDS_BETWEEN_LOOKS)
                elif self._has_weights():
                    groups = self._round(status)
            # One at a time, since a whole round may pass the hub's limits on a request.
            while groups and self._client.send(groups[:1]):
                sent, groups = sent + 1, groups[1:]
            if groups:
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        notify(f"Training has ended. This worker sent {sent:,} groups.")
        return sent

    def _is_over(self, status: EnvStatus) -> bool:
        """A trainer written for Atropos has no `run_id`, and never says that it has finished."""
        trainer = self._trainer
        return status.finished or (
            not trainer.run_id and 0 < trainer.num_steps <= status.current_step
        )

    def _has_weights(self) -> bool:
        generator, folder = self._generator, self._trainer.checkpoint_dir
        if not (isinstance(generator, LocalGenerator) and "model" in self._trainer.shared):
            return True
        follow(folder, generator)
        if generator.version is None and not self._is_over(self._client.status()):
            raise UsageError(
                f"The trainer's weights are in {folder}, which this machine does not see. Share "
                "that folder, or generate with --server."
            )
        return generator.version is not None

    def _round(self, status: EnvStatus) -> list[ScoredGroup]:
        """Between them, the workers play one batch at a time."""
        config, started = self._config, time.perf_counter()
        count = math.ceil(config["prompts_per_round"] * status.env_weight)
        problems = self._task.training(self._seed, self._played, count)
        self._played += count
        size = config["group_size"]
        groups = play(self._task, problems, self._generator, size, traces=self._traces)
        speed = count * size / (time.perf_counter() - started)
        fitting = self._fitting(groups)
        figures = {"rollouts_per_second": speed, "too_long": 1 - len(fitting) / count}
        self._metrics.record(status.current_step, _figures_of(groups) | figures)
        return fitting

    def _fitting(self, groups: Sequence[ScoredGroup]) -> list[ScoredGroup]:
        limit = self._trainer.max_token_len
        fitting = [group for group in groups if not 0 < limit < max(map(len, group.tokens))]
        self._too_long_in_a_row = 0 if fitting else self._too_long_in_a_row + len(groups)
        if self._too_long_in_a_row >= _MOST_TOO_LONG_IN_A_ROW:
            raise UsageError(
                f"The task's chats are longer than the {limit:,} tokens that the trainer takes. "
                "Raise its hub.max_tokens."
            )
        return fitting


def _figures_of(groups: Sequence[ScoredGroup]) -> dict[str, float]:
    masks = [mask for group in groups for mask in group.masks]
    return {
        "episode_return": fmean(score for group in groups for score in group.scores),
        "episode_length": fmean(len(mask) - mask.count(UNTRAINED) for mask in masks),
        "tied_groups": fmean(len(set(group.scores)) == 1 for group in groups),
    }

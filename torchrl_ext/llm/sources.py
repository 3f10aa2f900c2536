"""Where a round's rollouts come from: the model in this process, or the hub's workers."""

from __future__ import annotations

import contextlib
import functools
import math
import secrets
import shutil
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from omegaconf import DictConfig
from tensordict import TensorDict

from torchrl_ext.data.collection import RoundAbandonedError
from torchrl_ext.data.source import Supply
from torchrl_ext.envs.groups import MASK
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.llm.batches import stacked
from torchrl_ext.llm.generation import LocalGenerator
from torchrl_ext.llm.groups import UNTRAINED, ScoredGroup
from torchrl_ext.llm.hub.client import TrainerClient
from torchrl_ext.llm.hub.messages import Trainer
from torchrl_ext.llm.model import LanguageModel
from torchrl_ext.llm.rollouts import play
from torchrl_ext.llm.samples import Samples
from torchrl_ext.llm.tasks import Task
from torchrl_ext.llm.traces import Traces
from torchrl_ext.llm.weights import publish
from torchrl_ext.plain_data import from_config
from torchrl_ext.seeding import derive_seed
from torchrl_ext.training.trackers import group_of

_SHARED_WITH_WORKERS = ("seed", "task", "generation", "group_size", "prompts_per_round")


class Rollouts(Supply):
    """After each `advance`, `batch` holds the round's rollouts, `stacked`. Each is one frame."""

    batch: TensorDict

    def __init__(self, cfg: DictConfig, run_dir: Path, model: LanguageModel) -> None:
        super().__init__()
        self.model, self._cfg, self._dir = model, cfg, run_dir
        self._state: dict[str, Any] = {"frames": 0, "rounds": 0}
        self._seen: dict[str, list[float]] = defaultdict(list)

    @property
    def frames(self) -> int:
        return self._state["frames"]

    @functools.cached_property
    def samples(self) -> Samples:
        """Opened at its first use, when a resumed run knows how far it had come."""
        return Samples(self._dir, self.frames)

    @abstractmethod
    def _gather(self) -> list[ScoredGroup]: ...

    def advance(self) -> None:
        samples, groups = self.samples, self._gather()
        self.batch = stacked(groups, self.model.device)
        self._state["frames"] += sum(group.size for group in groups)
        self._state["rounds"] += 1
        samples.add(self.frames, groups, "train", self.model.tokenizer)
        self._seen["episode_return"] += self.batch["reward"].tolist()
        self._seen["episode_length"] += self.batch[MASK].sum(1).tolist()
        self._seen["tied_groups"] += [len(set(group.scores)) == 1 for group in groups]

    def finish(self) -> None:
        """The run has had its last round."""

    def take_metrics(self) -> dict[str, float]:
        seen, self._seen = self._seen, defaultdict(list)
        return {name: fmean(values) for name, values in seen.items()}

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state |= state


class OwnRollouts(Rollouts):
    def __init__(
        self, cfg: DictConfig, run_dir: Path, model: LanguageModel, task: Task, traces: Traces
    ) -> None:
        super().__init__(cfg, run_dir, model)
        self._task, self._traces = task, traces
        self._generator = LocalGenerator(model, cfg.generation)

    def _gather(self) -> list[ScoredGroup]:
        cfg, count = self._cfg, self._cfg.prompts_per_round
        start = self._state["rounds"] * count
        problems = self._task.training(derive_seed(cfg.seed, "prompts"), start, count)
        return play(self._task, problems, self._generator, cfg.group_size, traces=self._traces)


class HubRollouts(Rollouts):
    """The weights' version is the number of rounds behind them. Each is published for workers."""

    def __init__(
        self,
        cfg: DictConfig,
        run_dir: Path,
        model: LanguageModel,
        client: TrainerClient,
        must_stop: Callable[[], bool],
    ) -> None:
        super().__init__(cfg, run_dir, model)
        self._client, self._must_stop, self._published = client, must_stop, run_dir / "published"
        self._size, self._is_registered = cfg.prompts_per_round * cfg.group_size, False
        self._state |= {"run_id": secrets.token_hex(16), "stale_groups": 0}

    def _gather(self) -> list[ScoredGroup]:
        """A batch, and more batches for as long as dropping stale groups leaves too few."""
        version, groups = self._state["rounds"], list[ScoredGroup]()
        publish(self.model, self._published, version)
        try:
            self._register(version)
            while sum(group.size for group in groups) < self._size and not self._must_stop():
                batch = self._client.batch(version) or []
                groups += [group for group in batch if self._admits(group, version)]
        except UsageError:
            if not self._must_stop():
                raise
        if not groups:  # Any others have left the hub for good, so they make a last round.
            raise RoundAbandonedError
        return groups

    def _register(self, version: int) -> None:
        if self._is_registered:
            return
        config, limits = from_config(self._cfg), self._cfg.hub
        shared = {key: config[key] for key in _SHARED_WITH_WORKERS}
        trainer = Trainer(
            wandb_group=group_of(config),
            wandb_project=self._cfg.logger.project,
            batch_size=self._size,
            max_token_len=min(limits.max_tokens, self.model.longest or limits.max_tokens),
            checkpoint_dir=str(self._published),
            starting_step=version,
            num_steps=version + math.ceil((self._cfg.frames - self.frames) / self._size),
            run_id=self._state["run_id"],
            shared=shared | {"model": self.model.config, "max_staleness": limits.max_staleness},
        )
        self._client.register(trainer)
        self._is_registered = True
        if self._cfg.progress:
            notify(f"Waiting for workers' rollouts from the hub at {self._client.address}.")

    def _admits(self, group: ScoredGroup, version: int) -> bool:
        staleness = 0 if group.policy_version is None else version - group.policy_version
        # A later version comes from the part of the run that a resume has undone.
        if not 0 <= staleness <= self._cfg.hub.max_staleness:
            self._state["stale_groups"] += 1
            return False
        self._refuse_misfit(group)
        self._seen["staleness"].append(staleness)
        return True

    def _refuse_misfit(self, group: ScoredGroup) -> None:
        sender, model, name = f"Env {group.env_id} sent", self.model, self._cfg.model.id
        if (highest := max(map(max, group.tokens))) >= model.vocabulary:
            raise UsageError(
                f"{sender} the token id {highest:,}, and model.id={name} has only "
                f"{model.vocabulary:,} tokens. Give the env that model's tokenizer."
            )
        if model.longest and (longest := max(map(len, group.tokens))) > model.longest:
            raise UsageError(f"{sender} {longest:,} tokens, and {name} takes {model.longest:,}.")
        if all(label == UNTRAINED for mask in group.masks for label in mask[1:]):
            raise UsageError(f"{sender} a group whose masks leave no token to train on.")
        if group.images:
            raise UsageError(f"{sender} images, and {name} is trained on text alone.")

    def finish(self) -> None:
        if self._is_registered:
            with contextlib.suppress(UsageError):  # The run is whole without the hub.
                self._client.finish()
        shutil.rmtree(self._published, ignore_errors=True)

    def take_metrics(self) -> dict[str, float]:
        return super().take_metrics() | {"stale_groups": self._state["stale_groups"]}

"""What a recipe is given to train with."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from omegaconf import DictConfig
from torchrl.envs import EnvBase

from torchrl_ext.config.groups import for_group
from torchrl_ext.data import Collection, Replay, Source
from torchrl_ext.data.offline import Offline, OfflineThenOnline
from torchrl_ext.data.self_play import SelfPlay
from torchrl_ext.datasets import Dataset
from torchrl_ext.distributed.actor_collection import ActorCollection
from torchrl_ext.envs import EnvMaker, Group, groups_of
from torchrl_ext.envs.spaces import Arrays
from torchrl_ext.errors import UsageError, notify, unknown
from torchrl_ext.models import Policy
from torchrl_ext.seeding import derive_seed
from torchrl_ext.training import folder, hardware
from torchrl_ext.training.base_run import BaseRun
from torchrl_ext.training.checkpoints import Checkpoints
from torchrl_ext.training.evaluation import Evaluator
from torchrl_ext.training.loop import Diagnosis, OnEvaluation
from torchrl_ext.training.own_dataset import refuse_misfit, with_dataset
from torchrl_ext.training.rlgym_import import find_policy, import_policy
from torchrl_ext.training.subject import PolicyInEnv
from torchrl_ext.training.transfer import players_of, start_from
from torchrl_ext.training.update import Learner, Update


class Run(BaseRun):
    """The env's `groups`, a `compiler`, and the loop that a recipe hands its parts to.

    A config with a `dataset` section gives it a `dataset`, and lets it do without an `env`.
    """

    def __init__(
        self,
        cfg: DictConfig,
        cleanup: contextlib.ExitStack,
        on_evaluation: OnEvaluation | None = None,
    ) -> None:
        self._dataset: Dataset | None = None
        if "dataset" in cfg:
            folder.choose_folder(cfg)  # A taken one must not cost the time of loading.
            cfg, self._dataset = with_dataset(cfg)
        super().__init__(cfg, cleanup, on_evaluation)
        self.env: EnvBase | None = None
        if self._dataset is None:
            self.groups = self._open_env()
        elif cfg.env.id is None:
            self.groups = [replace(self._dataset.group, device=self.device)]
        else:
            self.groups = self._open_env()
            refuse_misfit(self._dataset, self.groups, cfg.env.id)

    @property
    def dataset(self) -> Dataset:
        if self._dataset is None:
            raise UsageError(
                "This recipe reads a dataset, so its config must extend one like bc's."
            )
        return self._dataset

    def _open_env(self) -> list[Group]:
        cfg = self.cfg
        saved = Checkpoints(self.dir).latest() if cfg.resume and cfg.groups else None
        players = players_of(cfg, saved["agent"]["frozen"] if saved else {})
        self._make_env = EnvMaker(cfg.env, players)
        self.env = self._make_env(derive_seed(cfg.seed, "env"), trains=True)
        self._cleanup.callback(self.env.close, raise_if_closed=False)
        if self.env.batch_size[0] != cfg.env.num_envs:
            raise UsageError(
                f"This env comes in batches of its own: set env.num_envs={self.env.batch_size[0]}, "
                "or give its factory a num_envs argument."
            )
        groups = groups_of(self.env, self.device)
        names = [*players, *(group.name for group in groups)]
        for name in cfg.groups.keys() - set(names):
            raise unknown("group", name, names)
        return groups

    def each_group[Built](self, build: Callable[[Group, DictConfig], Built]) -> list[Built]:
        """`build(group, cfg)` for each group that learns, with that group's own settings."""
        return [build(group, for_group(self.cfg, group.name)) for group in self.groups]

    def collect(self, policy: Policy, steps: int) -> Collection:
        """Rounds of `steps` steps of each copy of the env, through the configured collector."""
        if self.env is None:
            raise UsageError("This run has to act in an env, and has none. Name one with env.id=.")
        rivals = self.cfg.self_play
        kind: Callable[..., Collection] = Collection
        if self.cfg.collector.name in ("actors", "ray"):
            kind = functools.partial(
                ActorCollection,
                ray=self.cfg.ray,
                imports=self.cfg.imports,
                must_stop=self._must_stop,
            )
        collection = kind(
            self.env,
            self._make_env,
            policy,
            steps,
            config=self.cfg.collector,
            seed=derive_seed(self.cfg.seed, "env"),
            compiler=self.compiler,
            self_play=SelfPlay(policy, rivals, self.cfg.frames) if rivals.pool else None,
        )
        self._cleanup.callback(collection.close)
        return collection

    def replay(self, learners: Sequence[Learner]) -> Replay:
        """Replay for the learners' actors, from the keys that all off-policy recipes share."""
        cfg = self.cfg
        policy = Policy([learner.actor for learner in learners], cfg.normalize.observations)
        return Replay(
            self.collect(policy, cfg.rollout_steps),
            cfg.buffer,
            batch_size=cfg.batch_size,
            warmup_frames=cfg.warmup_frames,
            updates_per_frame=cfg.updates_per_frame,
            gamma=cfg.gamma,
            sequence_length=cfg.model.sequence_length,
            total_frames=cfg.frames,
            folder=self.dir,
            losses=[learner.loss for learner in learners],
        )

    def offline(self, learners: Sequence[Learner], more_columns: Arrays | None = None) -> Source:
        """Minibatches of the dataset, and from frame `online.after` on, of replay as well."""
        cfg, dataset, length = self.cfg, self.dataset, self.cfg.model.sequence_length
        policy = Policy([learner.actor for learner in learners], cfg.normalize.observations)
        offline = Offline(
            policy,
            dataset.columns | (more_columns or {}),
            dataset.fingerprint,
            batch_size=cfg.batch_size,
            sequence_length=length,
            burn_in=length // 4 if cfg.model.memory else 0,
            scale_rewards=cfg.normalize.get("rewards", False),
        )
        if "online" not in cfg or cfg.online.after is None:
            return offline
        return OfflineThenOnline(offline, self.collect(policy, 1), cfg.online, cfg.frames)

    def fit(self, source: Source, update: Update, *diagnoses: Diagnosis) -> None:
        """Update on every minibatch of every round."""
        for _ in self.rounds(source, update, *diagnoses):
            for minibatch in source:
                update(minibatch)

    def rounds(self, source: Source, update: Update, *diagnoses: Diagnosis) -> Iterator[int]:
        """Advance `source` until the frames are spent, yielding their count after each round.

        Between rounds it logs, evaluates and saves. A resumed run's state is loaded first.
        The figures that the `diagnoses` return join each evaluation's.
        """
        cfg, policy = self.cfg, source.policy
        evaluator = None if self.env is None else self._evaluator(policy)
        if cfg.start_from and not (cfg.resume and Checkpoints(self.dir).paths()):
            if foreign := find_policy(cfg.start_from):
                import_policy(foreign, policy, update.learners, cfg.env.transforms)
            else:
                start_from(cfg.start_from, policy, update.learners)
        self._plan(source, update)
        return self._start(source, update, PolicyInEnv(cfg, source, self.env, evaluator), diagnoses)

    def _evaluator(self, policy: Policy) -> Evaluator:
        cfg = self.cfg
        seed, plays_itself = derive_seed(cfg.seed, "evaluation"), bool(cfg.self_play.pool)
        evaluator = Evaluator(self._make_env, policy, cfg.eval, seed, self.compiler, plays_itself)
        self._cleanup.callback(evaluator.close)
        if cfg.eval.metric not in evaluator.metric_names:
            raise unknown("eval.metric", cfg.eval.metric, evaluator.metric_names)
        return evaluator

    def _plan(self, source: Source, update: Update) -> None:
        cfg = self.cfg
        agents = max(len(group.agents) or 1 for group in self.groups)
        work = source.batch_size * agents * sum(p.numel() for p in update.parameters)
        automatic = hardware.threads_for(work, torch.get_num_threads())
        torch.set_num_threads(automatic if cfg.threads == "auto" else cfg.threads)
        if not source.updates_within(max(cfg.frames, source.frames_per_round)):
            notify(f"frames={cfg.frames:,} ends within the warm-up, so this run makes no update.")
        self.compiler.expected_calls = {
            "policy": cfg.frames // cfg.env.num_envs,
            "advantage": cfg.frames // source.frames_per_round,
            "normalizer": cfg.frames // source.frames_per_round,
            "update": source.updates_within(cfg.frames),
        }

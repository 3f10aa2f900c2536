"""What each call does to the run and the queue. Every change is on disk before it is in memory."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from torchrl_ext.errors import notify
from torchrl_ext.llm.groups import ScoredGroup
from torchrl_ext.llm.hub import batching
from torchrl_ext.llm.hub.journal import Entry, Journal, as_json, packed
from torchrl_ext.llm.hub.limits import Limits
from torchrl_ext.llm.hub.messages import Env, EnvStatus, RefusedError, Trainer
from torchrl_ext.llm.hub.queue import Queue
from torchrl_ext.llm.hub.roster import MOST_ENVS, Presence, Run

_LEAST_WEIGHT = 0.01


class Parcel(msgspec.Struct):
    """A checked group, as the journal will hold it."""

    env: int | None
    size: int
    version: int
    data: bytes


class Exchange:
    def __init__(self, journal: Journal, limits: Limits) -> None:
        self._journal, self._limits = journal, limits
        state, entries = journal.state(), journal.entries()
        self.run = msgspec.json.decode(state, type=Run) if state else Run()
        self.queue, self.presence = Queue(), Presence(limits.env_timeout)
        for entry in entries:
            self.queue.add(entry)
        self._ids = itertools.count(entries[-1].id + 1 if entries else 0)
        self.latest = journal.read(entries[-1]) if entries else None
        # Until a trainer asks for a batch, the stored run may be one that nobody will resume.
        self.is_started = self._is_gathering_ranks = False

    @property
    def batch_size(self) -> int:
        return self.run.trainer.batch_size if self.run.trainer else 0

    def register(self, trainer: Trainer) -> None:
        run = self.run
        if self._is_gathering_ranks and not (trainer.run_id or (run.trainer or trainer).run_id):
            if trainer != run.trainer:
                notify("Another trainer registered before the first batch. The first one counts.")
            return
        self.queue.unpark_all()
        step, unfit = trainer.starting_step, self.queue.ready()
        if not run.is_continued_by(trainer):
            run = Run(first_env_id=run.next_env_id)
        elif step == 0 < run.step and not trainer.run_id:  # It starts over, with the same envs.
            run = replace(run, key=Run().key)
        else:  # The weights that made later groups are gone.
            unfit = [e for e in unfit if e.version > step or e.size > trainer.batch_size]
        self._change(replace(run, trainer=trainer, step=step, is_finished=False), unfit)
        self.is_started, self._is_gathering_ranks = False, True
        notify(
            f"A trainer registered at step {step}. "
            f"Groups from before: {self.queue.groups} kept, {len(unfit)} dropped."
        )

    def reset(self) -> None:
        self.queue.unpark_all()
        self._change(Run(first_env_id=self.run.next_env_id), self.queue.ready())
        self.is_started = self._is_gathering_ranks = False

    def finish(self) -> None:
        self._change(replace(self.run, is_finished=True))
        self.is_started = self._is_gathering_ranks = False

    def register_env(self, env: Env) -> tuple[int, str]:
        """Its id and its name."""
        self._check_size("group_size", env.group_size)
        if len(self.run.envs) >= MOST_ENVS:
            raise RefusedError(429, f"A run takes at most {MOST_ENVS:,} registrations of envs.")
        env, env_id = replace(env, desired_name=env.desired_name or "env"), self.run.next_env_id
        namesakes = sum(other.desired_name == env.desired_name for other in self.run.envs)
        self._change(replace(self.run, envs=[*self.run.envs, env]))
        self.presence.hear(env_id, env)
        return env_id, f"{env.desired_name}_{namesakes}"

    def pack(self, group: ScoredGroup) -> Parcel:
        self._check_size("tokens", group.size)
        if group.policy_version is None:
            group.policy_version = self.run.step
        return Parcel(group.env_id, group.size, group.policy_version, packed(group))

    def has_room(self, parcels: list[Parcel]) -> bool:
        envs = {parcel.env for parcel in parcels}
        for env_id in envs:
            if (env := self.run.env(env_id)) and env_id is not None:
                self.presence.hear(env_id, env)
        groups, length = len(parcels), sum(len(parcel.data) for parcel in parcels)
        if self._load(groups, length) > 1:
            raise RefusedError(
                413, f"The body's {groups} groups pass the hub's --max-groups or --max-queue-mb."
            )
        is_within = self._load(self.queue.groups + groups, self.queue.bytes + length) <= 1
        return is_within or all(map(self._is_needed, envs))

    def add(self, parcels: list[Parcel]) -> list[int]:
        """For each short group, how many sequences of its env then wait to add up."""
        added = [
            (Entry(next(self._ids), p.env, p.size, p.version, len(p.data)), p.data) for p in parcels
        ]
        self._journal.write(added=added)
        buffer_sizes = []
        for entry, self.latest in added:
            if (env := self.run.env(entry.env)) and entry.size < env.group_size:
                self.queue.park(entry, env.group_size, max(self.batch_size, 4 * env.group_size))
                buffer_sizes.append(self.queue.parked(entry.env))
            else:
                self.queue.add(entry)
        return buffer_sizes

    def start(self, step: int | None) -> None:
        """A trainer is asking for a batch, perhaps with word of its own step."""
        self.is_started, self._is_gathering_ranks = True, False
        if step is not None and step != self.run.step:
            self.run.step = step
            self._journal.forget([], msgspec.json.encode(self.run))

    def next_batch(self) -> list[Entry] | None:
        if self.queue.sequences.total() < self.batch_size:
            return None
        return batching.choose(self.queue.ready(), self.batch_size, self._quotas())

    @contextlib.contextmanager
    def serving(self, batch: list[Entry], advances: bool) -> Iterator[list[msgspec.Raw]]:
        """The groups leave the disk only once they are sent, so a kill cannot lose them."""
        texts, key = [as_json(self._journal.read(entry)) for entry in batch], self.run.key
        self.queue.remove(batch)
        self.run.step += advances
        try:
            yield texts
        except BaseException:
            if self.run.key == key:
                self.run.step = max(0, self.run.step - advances)
                for entry in batch:
                    self.queue.add(entry)
                batch = []
            raise
        finally:
            self._journal.forget(batch, msgspec.json.encode(self.run))

    def status(self) -> dict[str, Any]:
        return {
            "current_step": self.run.step,
            "queue_size": self.queue.sizes.total(),
            "queue_bytes": self.queue.bytes,
            "envs": len(self.presence.connected()),
        }

    def env_status(self, env_id: int) -> EnvStatus:
        if not (env := self.run.env(env_id)):
            raise RefusedError(404, f"No env is registered with `env_id` {env_id}.")
        self.presence.hear(env_id, env)
        envs = self.presence.connected().values()
        least, queued = self._quotas(), self.queue.sequences
        demand = sum(e.max_token_length * max(0, e.weight) for e in envs)
        share = env.max_token_length * env.weight / demand if demand > 0 else 0
        allocated = sum(e.min_batch_allocation or 0 for e in envs)
        rivals = sum(max(0, n - least.get(i, 0)) for i, n in queued.items() if i != env_id)
        ahead = queued.total() / self.batch_size
        if env_id in least:
            ahead = min(ahead, queued[env_id] / least[env_id])
        # The other half is for the rollouts that are under way.
        is_filling = self._load(self.queue.groups, self.queue.bytes) >= 0.5
        pause = is_filling and not self._is_needed(env_id)
        return EnvStatus(
            current_step=self.run.step,
            queue_size=(queued[env_id] + rivals) // env.group_size,
            self_queue_size=queued[env_id] // env.group_size,
            # Were it below the env's own, an Atropos env would never fill its allocation.
            max_group_size=max([env.group_size, *self.queue.sizes]),
            # An Atropos env starts no rollouts for a share of nothing, and keeps their prompts.
            unallocated_fraction=0 if pause else max(0, 1 - allocated),
            env_weight=max(_LEAST_WEIGHT, share),
            batches_ahead=0 if ahead >= 1 and self._is_needed(env_id) else ahead,
            pause=pause,
            finished=self.run.is_finished,
        )

    def _quotas(self) -> dict[Any, int]:
        shares = {i: env.min_batch_allocation or 0 for i, env in self.presence.connected().items()}
        return batching.quotas(shares, self.batch_size)

    def _is_needed(self, env_id: int | None) -> bool:
        """Whether the next batch waits for this env, which a full queue must not shut out."""
        queued, size = self.queue.sequences, self.batch_size
        short = [env for env, least in self._quotas().items() if queued[env] < least]
        if env_id in short:
            return True
        if not batching.can_fill(self.queue.sizes, size):
            return queued[env_id] < size
        # The minimums may leave a gap that no queued group fits.
        return not short and queued.total() < 2 * size and not self.next_batch()

    def _load(self, groups: int, length: int) -> float:
        return max(groups / self._limits.max_groups, length / 2**20 / self._limits.max_queue_mb)

    def _check_size(self, field: str, size: int) -> None:
        if size > self.batch_size > 0:
            raise RefusedError(
                422, f"`{field}` has {size} sequences, more than a batch's {self.batch_size}."
            )

    def _change(self, run: Run, dropped: list[Entry] | None = None) -> None:
        self._journal.write(msgspec.json.encode(run), removed=dropped or [])
        self.queue.remove(dropped or [])
        if run.first_env_id != self.run.first_env_id:
            self.presence = Presence(self._limits.env_timeout)
        if run.key != self.run.key:
            self.latest = None
        self.run = run

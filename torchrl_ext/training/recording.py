"""Playing policies to make a dataset."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from torchrl.envs import EnvBase

from torchrl_ext import registry
from torchrl_ext.config import compose
from torchrl_ext.config.resume import for_evaluation
from torchrl_ext.data.acting import Acting
from torchrl_ext.datasets import Episode, write_dataset
from torchrl_ext.envs import EnvMaker, Group, groups_of
from torchrl_ext.envs.codec import Codec
from torchrl_ext.envs.episodes import DONE, TERMINATED, Episodes
from torchrl_ext.envs.players import RandomPlayer
from torchrl_ext.envs.simulator import Indices, Simulator
from torchrl_ext.envs.spaces import Arrays, choice_sizes, fitted
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.envs.transforms import load_transform_state
from torchrl_ext.envs.watchdog import watching
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.graph import Compiler
from torchrl_ext.seeding import RandomStream, derive_seed
from torchrl_ext.training import checkpoints
from torchrl_ext.training.agent import controller_of
from torchrl_ext.training.evaluation import CAP_WITHOUT_TIME_LIMIT

# A run's folder, a checkpoint file, "random", or a function from an observation to an action.
Behaviour = str | Path | Callable[[Any], Any]
RANDOM = "random"
_COPIES, _REFERENCE_EPISODES = 16, 32


def record(
    policies: Behaviour | Sequence[Behaviour],
    *overrides: str,
    out: str | Path,
    episodes: int = 100,
    noise: float | Sequence[float] = 0.0,
    expert: Behaviour | None = None,
    which: checkpoints.Which = "last",
    data_format: str = "hdf5",
) -> Path:
    """Write a Minari dataset to `out`, a new folder or an id, and return its folder.

    Each policy at each level of `noise` plays an equal share of the episodes, in the env of the
    first run among them. `expert` and a random policy give the reference returns.
    """
    is_list = isinstance(policies, list | tuple)
    listed: list[Any] = list(policies) if is_list else [policies]  # type: ignore[arg-type]
    levels = [float(level) for level in np.atleast_1d(noise)]
    shares = [(p, level) for p in listed for level in ([0.0] if p == RANDOM else levels)]
    if not all(0 <= level <= 1 for level in levels):
        raise UsageError(f"noise must lie between 0 and 1, not {noise}.")
    if not 0 < len(shares) <= episodes:
        raise UsageError(f"episodes must be at least {len(shares)}, one per policy and noise.")
    cfg = _config([*listed, *([expert] if expert else [])], overrides)
    registry.import_modules(cfg.imports)
    recorder = Recorder(cfg, which)
    for policy in listed:  # A bad one must not cost the time of those before it.
        recorder.agent_of(policy)
    reference = None
    if expert:
        reference = low, high = recorder.reference_returns(expert, "reference")
        if high <= low:
            raise UsageError(f"The expert scores {high:.4g}, and a random policy {low:.4g}.")
    played = itertools.chain.from_iterable(
        recorder.play(policy, level, len(range(index, episodes, len(shares))), index)
        for index, (policy, level) in enumerate(shares)
    )
    return write_dataset(
        out,
        played,
        recorder.group,
        recorder.env_settings,
        reference_returns=reference,
        description=f"Recorded by torchrl-ext from {len(listed)} policies, with noise {levels}.",
        data_format=data_format,
    )


def _is_stored(policy: Behaviour) -> bool:
    return not callable(policy) and policy != RANDOM


def _config(policies: Sequence[Any], overrides: Sequence[str]) -> Any:
    for run in (Path(policy).expanduser() for policy in policies if _is_stored(policy)):
        folder = run.resolve().parent.parent if run.is_file() else run
        if not run.is_file() or (folder / "config.yaml").exists():
            return for_evaluation(folder, overrides)[0]
    if not any(override.startswith("env.id=") for override in overrides):
        raise UsageError("No run's folder names the env, so add it, as in env.id=Pendulum-v1.")
    return compose("ppo", *overrides)


class _Tape(Episodes):
    """Notes what passes beneath the env's transforms. Each copy owes a fixed number of episodes,
    because keeping the first ones to end would favour the short ones."""

    def __init__(self, simulator: Simulator, max_steps: int | None, episodes: int) -> None:
        super().__init__(simulator, max_steps)
        (self._group,) = simulator.groups
        self.owed = (episodes + np.arange(simulator.copies)[::-1]) // simulator.copies
        self.finished: collections.deque[Episode] = collections.deque()
        self._steps: list[list[Arrays]] = [[] for _ in self.owed]

    def reset(self, copies: Indices | None = None) -> Arrays:
        for copy, steps in enumerate(self._steps):
            if copies is None or copy in copies:
                self._finish(copy, steps)
        now = super().reset(copies)
        for copy, steps in enumerate(self._steps):
            if self.owed[copy] and not steps:
                steps.append({key: now[key][copy] for key in self._group.observed_keys})
        return now

    def step(self, actions: Arrays) -> Arrays:
        after = super().step(actions)
        seen = actions | after
        keys = [*self._group.observed_keys, *self._group.actions, ("reward",), TERMINATED]
        for copy, steps in enumerate(self._steps):
            if steps:
                steps.append({key: seen[key][copy].copy() for key in keys})
                if after[DONE][copy]:
                    self._finish(copy, steps)
        return after

    def _finish(self, copy: int, steps: list[Arrays]) -> None:
        if len(steps) > 1:
            observed = {key: np.stack([step[key] for step in steps]) for key in steps[0]}
            actions = {key: np.stack([s[key] for s in steps[1:]]) for key in self._group.actions}
            rewards = np.concatenate([step["reward",] for step in steps[1:]])
            self.finished.append(
                Episode(observed, actions, rewards, bool(steps[-1][TERMINATED][0]))
            )
            self.owed[copy] -= 1
        steps.clear()


class Recorder:
    """Plays in the env of `cfg`. Each `part` of a dataset has random streams of its own."""

    def __init__(self, cfg: Any, which: checkpoints.Which) -> None:
        if cfg.env.id is None:
            raise UsageError("This run has no env. Name one with env.id=.")
        self._seed, self._which = cfg.seed, which
        self.env_settings = EnvMaker(cfg.env).config
        plain = EnvMaker(self.env_settings | {"transforms": []})
        with watching(cfg.env.timeout), contextlib.closing(plain(0, 1)) as env:
            self.group, *others = groups_of(env)
            own_limit = env.episodes.max_steps or env.simulator.time_limit
        if others or self.group.agents:
            raise UsageError(f"Minari holds one agent's episodes, and {cfg.env.id} has several.")
        self._limit = min(filter(None, (own_limit, cfg.eval.max_steps)), default=None)
        if self._limit is None:
            self._limit = CAP_WITHOUT_TIME_LIMIT
            notify(f"Episodes end after {self._limit:,} steps at the latest. Set eval.max_steps.")

    def agent_of(self, policy: Any) -> dict[str, Any] | None:
        return checkpoints.open_run(policy, self._which)["agent"] if _is_stored(policy) else None

    def reference_returns(self, expert: Behaviour, part: str) -> tuple[float, float]:
        """The mean returns of random play and of `expert`."""
        played = (self.play(policy, 0, _REFERENCE_EPISODES, part) for policy in (RANDOM, expert))
        low, high = (float(np.mean([each.rewards.sum() for each in own])) for own in played)
        return low, high

    def play(self, policy: Any, noise: float, episodes: int, part: int | str) -> Iterator[Episode]:
        agent, seed = self.agent_of(policy), derive_seed(self._seed, "record", part)
        registry.import_modules(agent["imports"] if agent else ())
        settings: dict[str, Any] = self.env_settings | {
            "transforms": agent["transforms"] if agent else []
        }
        copies = min(episodes, max(_COPIES, settings["workers"]))
        make_env = EnvMaker(settings | {"end_on_life_loss": False})
        with (
            watching(settings["timeout"]),
            contextlib.closing(make_env(seed, copies).eval()) as env,
        ):
            tape = _Tape(env.simulator, self._limit, episodes)
            tape.scenarios = env.episodes.scenarios
            getattr(env, "base_env", env).episodes = tape
            with RandomStream(derive_seed(seed, "policy")).active():
                act = _noisy(_acting(policy, agent, env), groups_of(env)[0], noise)
                stepper = stepper_for(env)
                now = stepper.reset()
                while tape.owed.any():
                    _, now = stepper.step_and_reset(act(now))
                    while tape.finished:
                        yield tape.finished.popleft()


def _acting(policy: Any, agent: Any, env: EnvBase) -> Callable[[Arrays], Arrays]:
    (group,) = groups_of(env)
    if agent:
        load_transform_state(env, agent["transform_state"])
        return Acting(controller_of(agent, [group]), Compiler("trace"), "record", explore=False)
    if policy == RANDOM:
        return RandomPlayer(group).act
    observations = Codec(group.observation_space, ("observation",))
    actions = Codec(group.action_space, ("action",))

    def scripted(now: Arrays) -> Arrays:
        chosen = actions.encode([policy(each) for each in observations.decode(now)])
        return {key: fitted(chosen[key], leaf) for key, leaf in group.actions.items()}

    return scripted


def _noisy(act: Callable[[Arrays], Arrays], group: Group, noise: float) -> Callable[..., Arrays]:
    """A choice is uniform with probability `noise`. A value gets Gaussian noise, with a deviation
    of `noise` times half its range."""
    uniform = RandomPlayer(group)

    def disturbed(now: Arrays) -> Arrays:
        actions, drawn = dict(act(now)), uniform.act(now)
        for key, leaf in group.actions.items():
            shape = actions[key].shape
            if choice_sizes(leaf) is not None:
                actions[key] = np.where(np.random.random(shape) < noise, drawn[key], actions[key])
            else:
                assert isinstance(leaf, Box)
                radius = (leaf.high.astype(float) - leaf.low) / 2
                spread = noise * np.where(radius < 1e15, radius, 1)
                moved = fitted(np.random.normal(actions[key], spread, shape), leaf)
                actions[key] = moved.astype(actions[key].dtype)
        return actions

    return disturbed if noise else act

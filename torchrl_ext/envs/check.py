"""`torchrl-ext check`: step an env at random and report what is wrong with it."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from torchrl.envs import EnvBase

from torchrl_ext.envs.episodes import ACTIVE, AGENT_DONE, DONE, TERMINATED, TRUNCATED
from torchrl_ext.envs.factory import EnvMaker
from torchrl_ext.envs.groups import Group, groups_of
from torchrl_ext.envs.spaces import Arrays, array_dtype, choice_sizes, shape_of
from torchrl_ext.envs.steppers import stepper_for
from torchrl_ext.envs.watchdog import watching
from torchrl_ext.errors import UsageError
from torchrl_ext.seeding import RandomStream

_SEEDING_STEPS = 200


@dataclass
class Report:
    facts: list[str] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    """The first case of each kind."""

    def __str__(self) -> str:
        verdict = [f"Problem: {problem}" for problem in self.problems.values()]
        return "\n".join([*self.facts, *(verdict or ["No problem found."])])


def check_env(config: Mapping[str, Any], steps: int = 2000) -> Report:
    if steps < 1:
        raise UsageError(f"The check needs at least one step, not {steps}.")
    make = EnvMaker(config)
    with watching(make.config["timeout"]):
        return _report(make, steps)


def _report(make: EnvMaker, steps: int) -> Report:
    env, twin, report = make(0), make(0), Report()
    groups = groups_of(env)
    for group in groups:
        who = f"{group.name} ({len(group.agents)} agents)" if group.agents else "The agent"
        mask = ", with a mask" if group.masked else ""
        report.facts.append(f"{who} observes {group.observation_space}")
        report.facts.append(f"{who} acts in {group.action_space}{mask}")
    if groups[0].takes_turns:
        report.facts.append("The agents take turns, and a frame is one move.")
    if groups[0].state_space is not None:
        report.facts.append(f"The global state is {groups[0].state_space}")
    try:
        _check_steps(env, twin, groups, steps, report)
    except UsageError as error:
        report.problems["step"] = str(error)
    finally:
        env.close()
        twin.close()
    return report


def _check_steps(
    env: EnvBase, twin: EnvBase, groups: list[Group], steps: int, report: Report
) -> None:
    early: list[Arrays] = []
    seconds, terminations, truncations = 0.0, 0, 0
    with RandomStream(0).active():
        for step, (arrays, spent) in enumerate(_play(env, groups, steps)):
            seconds += spent
            terminations += int(arrays[TERMINATED].sum())
            truncations += int((arrays[TRUNCATED] & ~arrays[TERMINATED]).sum())
            early += [arrays] if step < _SEEDING_STEPS else []
            for kind, problem in _faults(arrays, groups):
                report.problems.setdefault(kind, f"{problem} at step {step}.")
    # Under other global generators, only an env that obeys its own seed repeats itself.
    with RandomStream(1).active():
        for step, (first, (second, _)) in enumerate(
            zip(early, _play(twin, groups, steps), strict=False)
        ):
            if differing := [k for k in first if not np.array_equal(first[k], second.get(k), True)]:  # type: ignore[arg-type]
                report.problems["seed"] = (
                    f"The same seed and actions gave another {'.'.join(differing[0])} at step "
                    f"{step}. Draw from a generator that reset(seed=seed) seeds, such as "
                    "Gymnasium's self.np_random."
                )
                break
    frames = steps * env.batch_size[0]
    report.facts.append(
        f"{frames:,} random frames at {frames / seconds:,.0f} frames/s: "
        f"{terminations} episodes terminated and {truncations} were truncated."
    )
    if not terminations + truncations:
        report.facts.append("No episode ended. If none ever does, set env.max_steps.")


def _play(env: EnvBase, groups: list[Group], steps: int) -> Iterator[tuple[Arrays, float]]:
    """Everything that the env shows, with the seconds that it took."""
    stepper, generator = stepper_for(env), np.random.default_rng(0)
    now = stepper.reset()
    yield now, 0.0
    for _ in range(steps):
        actions = random_actions(groups, now, generator)
        started = time.perf_counter()
        after, now = stepper.step_and_reset(actions)
        yield after, time.perf_counter() - started
        if after[DONE].any():
            yield now, 0.0


def random_actions(groups: list[Group], now: Arrays, generator: np.random.Generator) -> Arrays:
    """Uniform legal actions for what the env shows `now`."""
    return {k: v for group in groups for k, v in _actions_of(group, now, generator).items()}


def _actions_of(group: Group, now: Arrays, generator: np.random.Generator) -> Arrays:
    batch, offset, actions = (len(now[DONE]), *group.shape), 0, {}
    for key, leaf in group.actions.items():
        sizes = choice_sizes(leaf)
        if sizes is None:
            assert isinstance(leaf, Box)
            center = np.clip(0, leaf.low, leaf.high)
            low, high = np.maximum(leaf.low, center - 1e3), np.minimum(leaf.high, center + 1e3)
            values = generator.uniform(low, high, (*batch, *leaf.shape))
        else:
            columns = []
            for size in map(int, sizes.flat):
                scores = generator.random((*batch, size))
                if group.masked:
                    scores += now[group.key("action_mask")][..., offset : offset + size]
                columns.append(scores.argmax(-1))
                offset += size
            values = np.stack(columns, -1).reshape((*batch, *shape_of(leaf)))
        actions[group.key(*key)] = values.astype(array_dtype(leaf))
    return actions


def _faults(arrays: Arrays, groups: list[Group]) -> Iterator[tuple[str, str]]:
    for group in groups:
        for key, leaf in {**group.observations, ("reward",): None}.items():
            name, values = ".".join(group.key(*key)), arrays.get(group.key(*key))
            if values is None:
                continue
            if group.may_be_inactive and leaf is not None:  # The others show zeros.
                values = values[(arrays[group.key(ACTIVE)] | arrays[group.key(AGENT_DONE)])[..., 0]]
            if not np.isfinite(values).all():
                yield f"finite {name}", f"The {name} holds {values[~np.isfinite(values)][0]}"
            elif isinstance(leaf, Box):
                with np.errstate(over="ignore"):
                    low, high = leaf.low.astype(values.dtype), leaf.high.astype(values.dtype)
                if (outside := (values < low) | (values > high)).any():
                    yield (
                        f"bounds {name}",
                        f"The {name} holds {values[outside][0]}, outside {leaf},",
                    )
        if group.masked:
            stuck = ~arrays[group.key("action_mask")].any(-1).reshape(len(arrays[DONE]), -1)
            if (stuck & ~arrays[DONE]).any():
                yield "mask", "The action mask allows nothing, though the episode goes on,"

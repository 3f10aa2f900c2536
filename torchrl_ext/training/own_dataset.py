"""The dataset of a run, and the settings that follow from it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from omegaconf import DictConfig

from torchrl_ext import registry
from torchrl_ext.datasets import Dataset, load_dataset
from torchrl_ext.datasets.dataset import TERMINATED
from torchrl_ext.envs import EnvMaker, Group, groups_of
from torchrl_ext.envs.spaces import Leaf, array_dtype, choice_sizes, shape_of
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.training.sample_data import sample_dataset


def with_dataset(cfg: DictConfig) -> tuple[DictConfig, Dataset]:
    """The dataset that `cfg` names, or else one that is recorded for its env.

    The returned config names that dataset, and its env and reference returns in place of `auto`.
    """
    cfg = copy.deepcopy(cfg)
    registry.import_modules(cfg.imports)
    for key in ("transforms", "clip_rewards", "end_on_life_loss"):
        if cfg.env[key]:
            raise UsageError(f"env.{key} would change the env but not the dataset. Leave it out.")
    if cfg.dataset.id is None and cfg.env.id is None:
        raise UsageError("With env.id=null there is nothing to record. Name a dataset=.")
    if cfg.dataset.id is None and cfg.env.id == "auto":
        cfg.env.id = cfg.dataset.default_env
    group, time_limit = (None, None) if cfg.env.id in ("auto", None) else _look_at(cfg.env)
    if group and cfg.dataset.id is None:
        cfg.dataset.id = str(sample_dataset(cfg, group))
    options = {key: cfg.dataset[key] for key in ("ends", "actions", "memory_map")}
    time_limit = cfg.dataset.time_limit or time_limit
    dataset = load_dataset(cfg.dataset.id, group=group, time_limit=time_limit, **options)
    notify(f"Learning from {dataset}.")

    own = dataset.env
    if own and cfg.env.id in ("auto", own["id"]):
        cfg.env.suite, cfg.env.id = own["suite"], own["id"]
        cfg.env.kwargs = {**own["kwargs"], **cfg.env.kwargs}
        cfg.env.scenario = {**own.get("scenario", {}), **cfg.env.scenario}
        cfg.env.max_steps = cfg.env.max_steps or own["max_steps"]
    elif cfg.env.id == "auto":
        notify("The run has no env, so it is not evaluated. env.id= names one.")
        cfg.env.id = None
    if cfg.eval.reference_returns == "auto":
        is_for_this_env = not own or own["id"] == cfg.env.id
        cfg.eval.reference_returns = dataset.reference_returns if is_for_this_env else None
    return cfg, dataset


def best_return(dataset: Dataset) -> float:
    """Of the episodes that ran their course. An unfinished one has paid only some of its costs."""
    lengths, terminated = np.diff(dataset.bounds), dataset.columns[TERMINATED][:, 0]
    # A reader leaves out a last step whose outcome the file lacks.
    is_whole = terminated[dataset.bounds[1:] - 1] | (lengths >= lengths.max() - 1)
    return float(dataset.returns[is_whole].max())


def _look_at(env_config: DictConfig) -> tuple[Group, int | None]:
    with contextlib.closing(EnvMaker(env_config)(0, 1)) as env:
        return _only(groups_of(env)), env.episodes.max_steps or env.simulator.time_limit


def _only(groups: Sequence[Group]) -> Group:
    if len(groups) > 1 or groups[0].agents:
        raise UsageError("A dataset holds one agent's episodes, and this env has several agents.")
    return groups[0]


def refuse_misfit(dataset: Dataset, groups: Sequence[Group], env_id: str) -> None:
    """Observations' bounds may differ, since no network reads them."""
    theirs, ours = dataset.group, _only(groups)

    def form(leaf: Leaf, bounded: bool) -> list[Any]:
        bounds = (leaf.low, leaf.high) if bounded and isinstance(leaf, Box) else ()
        sizes = np.asarray(choice_sizes(leaf)).tolist()
        return [shape_of(leaf), array_dtype(leaf), sizes, *(np.float32(b).tolist() for b in bounds)]

    for part in ("observation", "action"):
        forms = [
            {key: form(leaf, part == "action") for key, leaf in getattr(group, f"{part}s").items()}
            for group in (theirs, ours)
        ]
        if forms[0] != forms[1]:
            spaces = [getattr(group, f"{part}_space") for group in (theirs, ours)]
            raise UsageError(
                f"{dataset.name} does not fit {env_id}: its {part}s are {spaces[0]}, and the "
                f"env's are {spaces[1]}."
            )
    if theirs.masked != ours.masked:
        has = dataset.name if theirs.masked else "the env"
        raise UsageError(f"{dataset.name} does not fit {env_id}: only {has} has action masks.")

"""TorchRL's own collectors, set up to give right results on this project's envs."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import os
from typing import Any

from torchrl.collectors import BaseCollector, Collector, MultiSyncCollector
from torchrl.data import Composite, Unbounded
from torchrl.envs import EnvBase, TensorDictPrimer
from torchrl.weight_update import SharedMemWeightSyncScheme

from torchrl_ext.definitions import Definitions
from torchrl_ext.envs import EnvMaker
from torchrl_ext.envs.spaces import Key
from torchrl_ext.envs.watchdog import watching
from torchrl_ext.errors import UsageError
from torchrl_ext.models import Controller
from torchrl_ext.seeding import derive_seed, seed_everything

_until_exit = contextlib.ExitStack()


def _options(policy: Controller) -> dict[str, Any]:
    # TorchRL's probe for the buffers' keys fails on actions that nest several levels deep.
    nests = any(len(key) > 2 for group in policy.groups for key in group.actions)
    return {
        "auto_register_policy_transforms": False,
        "trust_policy": True,
        "env_device": "cpu",
        "storing_device": "cpu",
        "use_buffers": not nests,
    }


def direct_collector(env: EnvBase, policy: Controller, frames_per_batch: int) -> BaseCollector:
    return Collector(
        _with_memory(env, policy.memory_shapes),
        policy,
        frames_per_batch=frames_per_batch,
        policy_device=policy.device,
        track_traj_ids=False,
        **_options(policy),
    )


def copies_each(copies: int, workers: int) -> int:
    if copies % workers:
        raise UsageError(
            f"env.num_envs={copies} must be a multiple of collector.workers={workers}."
        )
    return copies // workers


def process_collector(
    make_env: EnvMaker, seed: int, policy: Controller, frames_per_batch: int, workers: int
) -> BaseCollector:
    copies = copies_each(make_env.config["num_envs"], workers)
    # The policy's classes travel by name, after the env. A notebook's must exist there by then.
    classes = Definitions(*map(type, policy.modules()))
    in_worker = functools.partial(_worker_env, classes, make_env, copies, policy.memory_shapes)
    return MultiSyncCollector(
        [functools.partial(in_worker, derive_seed(seed, "worker", i)) for i in range(workers)],
        policy,
        frames_per_batch=frames_per_batch,
        cat_results=0,
        policy_device="cpu",
        weight_sync_schemes={"policy": SharedMemWeightSyncScheme(atomic=False)},
        **_options(policy),
    )


def _worker_env(
    _: Definitions, make_env: EnvMaker, copies: int, memory: dict[Key, tuple[int, ...]], seed: int
) -> EnvBase:
    if multiprocessing.parent_process() is not None:
        seed_everything(derive_seed(seed, "policy"))
        # Ctrl-C and `timeout` signal a whole process group. The run saves, then ends its workers.
        os.setpgrp()
        _until_exit.enter_context(watching(make_env.config["timeout"]))
    return _with_memory(make_env(seed, copies, trains=True), memory)


def _with_memory(env: EnvBase, shapes: dict[Key, tuple[int, ...]]) -> EnvBase:
    """TorchRL carries a value from one step to the next only if the env's specs name it."""
    if not shapes:
        return env
    primers = Composite(shape=env.batch_size)
    for key, shape in shapes.items():
        if len(key) > 1:
            primers[key[0]] = Composite(shape=(*env.batch_size, shape[0]))
        primers[key] = Unbounded((*env.batch_size, *shape))
    return env.append_transform(TensorDictPrimer(primers, expand_specs=False))

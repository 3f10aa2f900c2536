"""What TorchRL's offline scripts need: their config, and data in place of a download."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from clock import Job, Method
from random_data import FILE
from tensordict import TensorDict
from torchrl.data import TensorDictReplayBuffer, TensorStorage
from torchrl.data.datasets import d4rl, minari_data


def offline_config(job: Job) -> dict[str, Any]:
    """For IQL, TD3+BC and CQL. Each script reads only the keys that it knows."""
    cfg = job.cfg
    model, optim = cfg["model"], cfg["optim"]
    loss = {**cfg["loss"], "gamma": cfg["gamma"], "tau": cfg["tau"], "loss_function": "l2"}
    network = {"hidden_sizes": model["hidden"], "activation": model["activation"], "device": "cpu"}
    return {
        "env": {
            "name": cfg["env"]["id"],
            **dict.fromkeys(("backend", "library"), "gymnasium"),
            "max_episode_steps": 1000,
            "seed": cfg["seed"],
        },
        "logger": {"eval_envs": 1, "eval_steps": 1},
        "replay_buffer": {"dataset": FILE, "batch_size": cfg["batch_size"]},
        "optim": {
            **loss,
            **dict.fromkeys(("lr", "actor_lr", "critic_lr"), optim["lr"]),
            "weight_decay": optim["weight_decay"],
            "adam_eps": optim["eps"],
            "gradient_steps": cfg["frames"],
            "policy_eval_start": 0,
            "policy_update_delay": cfg.get("policy_delay"),
            "target_update_polyak": 1 - cfg["tau"],
            "device": "cpu",
        },
        "model": {**network, "default_policy_scale": 1.0, "scale_lb": 0.1},
        "network": network,
        "loss": loss,
    }


class _LocalData(TensorDictReplayBuffer):
    """In memory, with the script's own sampler and prefetching."""

    def __init__(self, dataset_id: str, batch_size: int, sampler: Any, prefetch: int, **_: Any):
        data = {name: torch.from_numpy(array) for name, array in np.load(dataset_id).items()}
        after = {
            "observation": data["next_observations"],
            "reward": data["rewards"][:, None],
            "terminated": data["terminals"][:, None],
            "done": (data["terminals"] | data["timeouts"])[:, None],
        }
        table = {"observation": data["observations"], "action": data["actions"], "next": after}
        storage = TensorStorage(TensorDict(table, len(data["rewards"])))
        super().__init__(storage=storage, sampler=sampler, batch_size=batch_size, prefetch=prefetch)


def serve_local_data() -> Method:
    """Also gives the method that a script calls once for each update."""
    d4rl.D4RLExperienceReplay = minari_data.MinariExperienceReplay = _LocalData
    return _LocalData, "sample"

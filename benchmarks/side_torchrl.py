"""One measurement of an unmodified TorchRL example script.

The wheel has the scripts without their YAML, so their configs are written here from ours.
Their optional `torch.compile` stays off.
"""

from __future__ import annotations

import argparse
import importlib
import json
import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any
from unittest import mock

from cases import is_offline
from clock import Job, answer, measure_torch_peer
from race import race_by_training
from torchrl.collectors import Collector
from torchrl_offline import offline_config, serve_local_data

Config = dict[str, Any]

_NEVER = 10**12
_COLLECT = (Collector, "rollout")
_SCRIPTS = {
    "ppo": "ppo/ppo_mujoco.py",
    "dqn": "dqn/dqn_cartpole.py",
    "iql": "iql/iql_offline.py",
    "cql": "cql/cql_offline.py",
    "mappo": "multiagent/mappo_ippo.py",
}
_CANNOT_MATCH = {
    "ppo": "It squashes actions, recomputes advantages in each epoch and does not clip gradients.",
    "dqn": "Its network is 120×84, its loss is squared and it does not clip gradients.",
    "mappo": "It squashes actions, its spread depends on the observation, and its critic gives "
    "all agents one value.",
    "iql": "It squashes actions, and its spread depends on the observation.",
    "cql": "It also computes a cloning loss for its actor.",
    "td3": "It adds exploration noise.",
    "crossq": "It does not normalise its networks' inputs, and its temperature never moves.",
}


def _shared(job: Job) -> Config:
    return {
        "collector": {"frames_per_batch": job.frames_per_round, "total_frames": job.cfg["frames"]},
        "compile": {"compile": False, "compile_mode": None, "cudagraphs": False},
        "logger": {
            "backend": None,
            "exp_name": "benchmark",
            "video": False,
            "eval_iter": _NEVER,
            "test_interval": _NEVER,
            "num_test_episodes": 1,
        },
        "checkpoint": {
            **dict.fromkeys(("path", "dir", "keep_last", "resume")),
            "interval": _NEVER,
            "include_replay_buffer": False,
            "format": "directory",
            "strict": "error",
        },
        "resume": None,
    }


def _ppo(job: Job) -> Config:
    cfg = job.cfg
    return {
        "env": {
            "env_name": cfg["env"]["id"],
            "backend": "gym",
            "config_overrides": None,
            "num_envs": cfg["env"]["num_envs"],
            "batch_mode": "parallel",
            "normalize_observation": cfg["normalize"]["observations"],
            "max_episode_steps": None,
        },
        "optim": {"lr": cfg["optim"]["lr"], "anneal_lr": False, "device": "cpu"},
        "loss": {
            "gamma": cfg["gamma"],
            "gae_lambda": cfg["gae_lambda"],
            "mini_batch_size": cfg["batch_size"],
            "ppo_epochs": cfg["epochs"],
            "clip_epsilon": cfg["clip_epsilon"],
            "anneal_clip_epsilon": False,
            "critic_coeff": cfg["loss"]["critic_coeff"],
            "entropy_coeff": cfg["entropy_coeff"],
            "loss_critic_type": "l2",
        },
    }


def _mappo(job: Job) -> Config:
    cfg = job.cfg
    if cfg["rollout_steps"] != cfg["env"]["max_steps"]:
        sys.exit("The script needs rollout_steps to equal env.max_steps.")
    return {
        "seed": cfg["seed"],
        "env": {
            "scenario_name": cfg["env"]["id"],
            "scenario": cfg["env"]["kwargs"],
            "max_steps": cfg["env"]["max_steps"],
            **dict.fromkeys(("device", "vmas_envs")),
        },
        "model": {
            "shared_parameters": cfg["model"]["share_params"],
            "centralised_critic": cfg["critic"]["centralized"],
        },
        "collector": {"n_iters": cfg["frames"] // job.frames_per_round},
        "buffer": {"memory_size": None},
        "loss": {
            "gamma": cfg["gamma"],
            "lmbda": cfg["gae_lambda"],
            "entropy_eps": cfg["entropy_coeff"],
            "clip_epsilon": cfg["clip_epsilon"],
        },
        "train": {
            "num_epochs": cfg["epochs"],
            "minibatch_size": cfg["batch_size"],
            "lr": cfg["optim"]["lr"],
            "max_grad_norm": cfg["optim"]["max_grad_norm"],
            "device": None,
        },
        "eval": {"evaluation_episodes": 1, "evaluation_interval": _NEVER},
    }


def _dqn(job: Job) -> Config:
    cfg = job.cfg
    return {
        "device": "cpu",
        "env": {"env_name": cfg["env"]["id"]},
        "collector": {
            "init_random_frames": cfg["warmup_frames"],
            "annealing_frames": round(cfg["frames"] * cfg["epsilon"]["over"]),
            "eps_start": cfg["epsilon"]["start"],
            "eps_end": cfg["epsilon"]["end"],
        },
        "buffer": {"buffer_size": cfg["buffer"]["size"], "batch_size": cfg["batch_size"]},
        "optim": {"lr": cfg["optim"]["lr"]},
        "loss": {
            "gamma": cfg["gamma"],
            "num_updates": job.updates_per_round,
            "hard_update_freq": round(cfg["target_every"] * cfg["updates_per_frame"]),
        },
    }


def _actor_critic(job: Job) -> Config:
    """For both SACs, TD3, TQC and CrossQ. Each script reads only the keys that it knows."""
    cfg = job.cfg
    model, optim, loss = cfg["model"], cfg["optim"], cfg["loss"]
    return {
        "env": {
            "name": cfg["env"]["id"],
            "library": "gymnasium",
            "max_episode_steps": 1000,
            "seed": cfg["seed"],
        },
        "collector": {
            "init_random_frames": cfg["warmup_frames"],
            "env_per_collector": cfg["env"]["num_envs"],
            "reset_at_each_iter": False,
            "device": "cpu",
        },
        "replay_buffer": {"size": cfg["buffer"]["size"], "prb": False, "scratch_dir": None},
        "optim": {
            "utd_ratio": cfg["updates_per_frame"],
            "gamma": cfg["gamma"],
            "batch_size": cfg["batch_size"],
            "lr": optim["lr"],
            "weight_decay": optim["weight_decay"],
            "adam_eps": optim["eps"],
            "beta1": optim["betas"][0],
            "beta2": optim["betas"][1],
            "loss_function": "l2",
            "alpha_init": loss.get("alpha_init"),
            "target_entropy_weight": cfg.get("entropy_share"),
            "target_update_polyak": 1 - cfg.get("tau", 0),
            "policy_update_delay": cfg["policy_delay"],
            "policy_noise": loss.get("policy_noise"),
            "noise_clip": loss.get("noise_clip"),
        },
        "network": {
            **dict.fromkeys(("hidden_sizes", "actor_hidden_sizes"), model["hidden"]),
            "critic_hidden_sizes": cfg["critic"]["hidden"] or model["hidden"],
            **dict.fromkeys(
                ("activation", "actor_activation", "critic_activation"), model["activation"]
            ),
            "default_policy_scale": 1.0,
            "scale_lb": 0.1,
            "batch_norm_momentum": 0.01,
            "warmup_steps": 100_000,
            "device": "cpu",
        },
        "loss": {
            "num_qvalue_nets": cfg["num_critics"],
            "num_quantiles": cfg.get("quantiles"),
            "top_quantiles_to_drop_per_net": cfg.get("dropped_quantiles"),
        },
    }


def _prepare_script(job: Job) -> str:
    """Write its config and its command line, and return its path."""
    configs = {"ppo": _ppo, "mappo": _mappo, "dqn": _dqn}
    other = offline_config if is_offline(job.cfg) else _actor_critic
    shared, own = _shared(job), configs.get(job.recipe, other)(job)
    merged = {key: shared[key] | own.get(key, {}) for key in ("collector", "logger")}
    Path("config.yaml").write_text(json.dumps(shared | own | merged))
    name = _SCRIPTS.get(job.recipe, f"{job.recipe}/{job.recipe}.py")
    script = Path(sysconfig.get_path("purelib"), "sota-implementations", name)
    sys.path.insert(0, str(script.parent))
    # Python 3.14 refuses one of the help texts of Hydra 1.3, and with it every `@hydra.main`.
    mock.patch.object(argparse.ArgumentParser, "_check_help", create=True).start()
    sys.argv[1:] = [f"--config-path={Path.cwd()}", "--config-name=config", "hydra.job.chdir=false"]
    return str(script)


def measure(job: Job) -> dict[str, Any]:
    script = _prepare_script(job)
    method = serve_local_data() if is_offline(job.cfg) else _COLLECT
    figures = measure_torch_peer(job, lambda: runpy.run_path(script, run_name="__main__"), method)
    return figures | {"note": _CANNOT_MATCH.get(job.recipe, "")}


def race(job: Job) -> dict[str, Any]:
    importlib.import_module("vmas")  # Imports are not timed.
    train = runpy.run_path(_prepare_script(job))["train"]

    def ended_returns(rollout: Any) -> Any:
        return rollout["next", "agents", "episode_reward"][rollout["next", "done"][..., 0]]

    return race_by_training(job, train, _COLLECT, ended_returns)


if __name__ == "__main__":
    answer(measure=measure, race=race)

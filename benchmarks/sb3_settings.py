"""Our config as the arguments of Stable-Baselines3's classes, which SBX's take too."""

from __future__ import annotations

from typing import Any

from cases import is_off_policy
from clock import Job
from stable_baselines3.common.env_util import make_vec_env

CLASSES = {
    "ppo": "PPO",
    "a2c": "A2C",
    "dqn": "DQN",
    "sac": "SAC",
    "td3": "TD3",
    "tqc": "TQC",
    "droq": "SAC",
    "crossq": "CrossQ",
}


def make_model(algorithm: Any, job: Job) -> Any:
    cfg = job.cfg
    policy = {"net_arch": cfg["model"]["hidden"]}
    settings = _off_policy(job, policy) if is_off_policy(cfg) else _on_policy(job)
    settings.update(learning_rate=cfg["optim"]["lr"], gamma=cfg["gamma"], seed=cfg["seed"])
    env = make_vec_env(cfg["env"]["id"], cfg["env"]["num_envs"])
    return algorithm("MlpPolicy", env, policy_kwargs=policy, device="cpu", **settings)


def _on_policy(job: Job) -> dict[str, Any]:
    cfg = job.cfg
    settings = {
        "n_steps": cfg["rollout_steps"],
        "gae_lambda": cfg["gae_lambda"],
        "ent_coef": cfg["entropy_coeff"],
        "vf_coef": cfg["loss"]["critic_coeff"],
        "normalize_advantage": cfg["normalize"]["advantages"],
        "max_grad_norm": cfg["optim"]["max_grad_norm"],
    }
    if job.recipe == "ppo":
        settings.update(
            batch_size=cfg["batch_size"], n_epochs=cfg["epochs"], clip_range=cfg["clip_epsilon"]
        )
    return settings


def _off_policy(job: Job, policy: dict[str, Any]) -> dict[str, Any]:
    cfg, recipe = job.cfg, job.recipe
    settings = {
        "buffer_size": cfg["buffer"]["size"],
        "learning_starts": cfg["warmup_frames"],
        "batch_size": cfg["batch_size"],
        "train_freq": cfg["rollout_steps"],
        "gradient_steps": job.updates_per_round,
    }
    if recipe == "dqn":
        return settings | {
            "target_update_interval": cfg["target_every"],
            "exploration_initial_eps": cfg["epsilon"]["start"],
            "exploration_final_eps": cfg["epsilon"]["end"],
            "exploration_fraction": cfg["epsilon"]["over"],
        }
    hidden, critic = cfg["model"]["hidden"], cfg["critic"]
    policy["net_arch"] = {"pi": hidden, "qf": critic["hidden"] or hidden}
    policy["n_critics"] = cfg["num_critics"]
    if recipe != "crossq":
        settings["tau"] = cfg["tau"]
    if recipe in ("td3", "droq", "crossq"):
        settings["policy_delay"] = cfg["policy_delay"]
    if recipe == "td3":
        settings["target_policy_noise"] = cfg["loss"]["policy_noise"]
        settings["target_noise_clip"] = cfg["loss"]["noise_clip"]
    if recipe == "tqc":
        policy["n_quantiles"] = cfg["quantiles"]
        settings["top_quantiles_to_drop_per_net"] = cfg["dropped_quantiles"]
    if recipe == "droq":
        policy.update(dropout_rate=critic["dropout"], layer_norm=critic["norm"] == "layer")
    return settings

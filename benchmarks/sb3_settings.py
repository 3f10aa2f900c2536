"""Our config as the arguments of Stable-Baselines3's classes, which SBX's take too."""

from __future__ import annotations

import importlib
from statistics import fmean
from typing import Any

from cases import is_off_policy
from clock import Job
from race import Race
from stable_baselines3.common import vec_env
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from zoo import ZOO

CLASSES = {
    **{recipe: recipe.upper() for recipe in ("ppo", "a2c", "dqn", "sac", "td3", "tqc")},
    **dict.fromkeys(("droq", "redq"), "SAC"),
    "crossq": "CrossQ",
}
STEP = (vec_env.DummyVecEnv, "step_wait")


def make_env(config: dict[str, Any], copies: int, seed: int | None = None) -> Any:
    if config["suite"] == "atari":
        importlib.import_module("ale_py")
        env = make_atari_env(config["id"], copies, seed, env_kwargs={"frameskip": 1})
        return vec_env.VecFrameStack(env, 4)
    env = make_vec_env(config["id"], copies, seed)
    for transform in config["transforms"]:
        assert transform["_target_"] == "CatFrames"
        env = vec_env.VecFrameStack(env, transform["N"])
    return env


def make_model(algorithm: Any, job: Job) -> Any:
    cfg = job.cfg
    kind, policy = "MlpPolicy", {"net_arch": cfg["model"]["hidden"]}
    if cfg["model"]["id"] == "cnn":
        kind = "CnnPolicy"
        if not is_off_policy(cfg):  # Our actor and critic have an encoder each.
            policy["share_features_extractor"] = False
    elif cfg["model"]["memory"]:
        kind = "MlpLstmPolicy"
        policy["lstm_hidden_size"] = cfg["model"]["memory_size"]
    settings = _off_policy(job, policy) if is_off_policy(cfg) else _on_policy(job)
    settings.update(learning_rate=cfg["optim"]["lr"], gamma=cfg["gamma"], seed=cfg["seed"])
    env = make_env(cfg["env"], cfg["env"]["num_envs"])
    return algorithm(kind, env, policy_kwargs=policy, device="cpu", **settings)


def evaluate(model: Any, job: Job) -> tuple[list[float], list[int]]:
    """The returns and lengths of deterministic episodes, on as many copies as ours takes."""
    episodes = job.cfg["eval"]["episodes"]
    env = make_env(job.cfg["env"], min(episodes, 16), seed=job.cfg["seed"] + 1000)
    return evaluate_policy(model, env, episodes, return_episode_rewards=True)


def race_with_zoo_settings(library: Any, job: Job) -> dict[str, Any]:
    cfg, race = job.cfg, Race(job)
    name, copies, frames, settings = ZOO[cfg["env"]["id"]]
    judged = 0

    def judge(variables: dict[str, Any], _: Any) -> bool:
        nonlocal judged
        model = variables["self"]
        # An on-policy model changes between rollouts, so it is judged at the start of one.
        is_fresh = variables.get("n_steps", 0) == 0
        if is_fresh and model.num_timesteps // cfg["eval"]["every"] > judged:
            judged = model.num_timesteps // cfg["eval"]["every"]
            race.judge(model.num_timesteps, lambda: fmean(evaluate(model, job)[0]))
        return True

    def train() -> None:
        env, algorithm = make_env(cfg["env"], copies), getattr(library, name)
        model = algorithm("MlpPolicy", env, seed=cfg["seed"], device="cpu", **settings)
        model.learn(frames, ConvertCallback(judge))

    return race.run(train)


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
    if recipe in ("td3", "droq", "redq", "crossq"):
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

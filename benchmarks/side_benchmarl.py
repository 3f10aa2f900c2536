"""One measurement of BenchMARL. What our config does not set keeps BenchMARL's default."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable
from typing import Any

from benchmarl.algorithms import MappoConfig, MasacConfig, QmixConfig
from benchmarl.environments import PettingZooClass, VmasClass
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import MlpConfig
from cases import is_off_policy
from clock import Job, answer, measure_torch_peer
from torch import nn
from torchrl.collectors import Collector
from torchrl.envs import PettingZooWrapper

Config = dict[str, Any]

_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU, "gelu": nn.GELU, "silu": nn.SiLU}
_CANNOT_MATCH = {
    "mappo": "It squashes actions, its spread depends on the observation, its critic gives all "
    "agents one value, and it clips the actor's and the critic's gradients separately.",
    "masac": "Its critics give all agents one value.",
}


class ModuleTask(PettingZooClass):
    """BenchMARL's own task looks for MPE in PettingZoo, from where it has moved to mpe2."""

    def get_env_fun(
        self, num_envs: int, continuous_actions: bool, seed: int | None, device: Any
    ) -> Callable[[], Any]:
        kwargs = self.config | {"continuous_actions": continuous_actions}
        module, has_state = kwargs.pop("module"), self.has_state()
        return lambda: PettingZooWrapper(
            importlib.import_module(module).parallel_env(**kwargs),
            return_state=has_state,
            seed=seed,
            device=device,
        )


def _task(env: Config) -> Any:
    kwargs = {key: value for key, value in env["kwargs"].items() if key != "continuous_actions"}
    if env["suite"] == "vmas":
        return VmasClass(env["id"].upper(), kwargs | {"max_steps": env["max_steps"]})
    name = env["id"].rpartition(".")[2].rpartition("_v")[0].upper()
    return ModuleTask(name, kwargs | {"module": env["id"]})


def _algorithm(recipe: str, cfg: Config) -> Any:
    if recipe == "qmix":
        return _changed(
            QmixConfig,
            mixing_embed_dim=cfg["mixer"]["width"],
            loss_function=cfg["loss"]["loss_function"],
        )
    if recipe == "masac":
        return _changed(
            MasacConfig, num_qvalue_nets=cfg["num_critics"], alpha_init=cfg["loss"]["alpha_init"]
        )
    return _changed(
        MappoConfig,
        clip_epsilon=cfg["clip_epsilon"],
        entropy_coef=cfg["entropy_coeff"],
        critic_coef=cfg["loss"]["critic_coeff"],
        lmbda=cfg["gae_lambda"],
    )


def _schedule(job: Job) -> Config:
    cfg = job.cfg
    if not is_off_policy(cfg):
        return {
            "on_policy_collected_frames_per_batch": job.frames_per_round,
            "on_policy_n_envs_per_worker": cfg["env"]["num_envs"],
            "on_policy_n_minibatch_iters": cfg["epochs"],
            "on_policy_minibatch_size": cfg["batch_size"],
        }
    settings = {
        "off_policy_collected_frames_per_batch": job.frames_per_round,
        "off_policy_n_envs_per_worker": cfg["env"]["num_envs"],
        "off_policy_n_optimizer_steps": job.updates_per_round,
        "off_policy_train_batch_size": cfg["batch_size"],
        "off_policy_memory_size": cfg["buffer"]["size"],
        "off_policy_init_random_frames": cfg["warmup_frames"],
        "polyak_tau": cfg["tau"],
    }
    if epsilon := cfg.get("epsilon"):
        settings["exploration_eps_init"] = epsilon["start"]
        settings["exploration_eps_end"] = epsilon["end"]
        settings["exploration_anneal_frames"] = round(cfg["frames"] * epsilon["over"])
    return settings


def _changed(kind: Any, **settings: Any) -> Any:
    return dataclasses.replace(kind.get_from_yaml(), **settings)


def measure(job: Job, parallel: bool) -> dict[str, Any]:
    cfg = job.cfg
    config = _changed(
        ExperimentConfig,
        **_schedule(job),
        parallel_collection=parallel,
        prefer_continuous_actions=cfg["env"]["kwargs"]["continuous_actions"],
        share_policy_params=cfg["model"]["share_params"],
        gamma=cfg["gamma"],
        lr=cfg["optim"]["lr"],
        adam_eps=cfg["optim"]["eps"],
        clip_grad_val=cfg["optim"]["max_grad_norm"],
        max_n_frames=cfg["frames"],
        evaluation=False,
        render=False,
        loggers=[],
        create_json=False,
        checkpoint_interval=0,
    )
    model = _changed(
        MlpConfig,
        num_cells=cfg["model"]["hidden"],
        activation_class=_ACTIVATIONS[cfg["model"]["activation"]],
    )

    def train() -> None:
        task, algorithm = _task(cfg["env"]), _algorithm(job.recipe, cfg)
        experiment = Experiment(task, algorithm, model, cfg["seed"], config)
        try:
            experiment.run()
        finally:
            experiment.collector.shutdown()

    figures = measure_torch_peer(job, train, (Collector, "rollout"))
    note = "Its peak memory leaves out its workers." if parallel else _CANNOT_MATCH.get(job.recipe)
    return figures | {"note": note or ""}


if __name__ == "__main__":
    answer(measure=lambda job: measure(job, parallel=False))

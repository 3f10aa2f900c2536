"""One measurement of d3rlpy's `fit`. Its `compile_graph` is for GPUs alone, and stays off."""

from __future__ import annotations

from typing import Any

import d3rlpy
import numpy as np
from clock import Job, answer, measure_torch_peer
from random_data import FILE


def make_config(job: Job) -> Any:
    cfg, algos = job.cfg, d3rlpy.algos
    loss, lr = cfg.get("loss", {}), cfg["optim"]["lr"]
    encoder = d3rlpy.models.VectorEncoderFactory(cfg["model"]["hidden"], cfg["model"]["activation"])
    plain = {"batch_size": cfg["batch_size"], "learning_rate": lr, "encoder_factory": encoder}
    if job.recipe == "bc":
        return algos.BCConfig(policy_type="stochastic", **plain)
    if job.recipe == "discrete_cql":
        return algos.DiscreteCQLConfig(alpha=loss["min_q_weight"], **plain)
    if job.recipe == "decision_transformer":
        actor, length = cfg["actor"], cfg["model"]["sequence_length"]
        return algos.DecisionTransformerConfig(
            **plain | {"batch_size": cfg["batch_size"] // length},
            **dict.fromkeys(("attn_dropout", "resid_dropout", "embed_dropout"), 0.0),
            context_size=length,
            num_heads=actor["heads"],
            num_layers=actor["layers"],
        )
    shared = {
        **{key: cfg[key] for key in ("batch_size", "gamma", "tau")},
        **dict.fromkeys(("actor_learning_rate", "critic_learning_rate"), lr),
        **dict.fromkeys(("actor_encoder_factory", "critic_encoder_factory"), encoder),
    }
    if job.recipe == "iql":
        return algos.IQLConfig(
            value_encoder_factory=encoder,
            expectile=loss["expectile"],
            weight_temp=loss["temperature"],
            **shared,
        )
    if job.recipe == "td3_bc":
        return algos.TD3PlusBCConfig(
            alpha=loss["alpha"], update_actor_interval=cfg["policy_delay"], **shared
        )
    return algos.CQLConfig(
        temp_learning_rate=lr,
        alpha_learning_rate=lr * loss["with_lagrange"],
        alpha_threshold=loss["lagrange_thresh"],
        conservative_weight=loss["min_q_weight"],
        n_action_samples=loss["num_random"],
        **shared,
    )


def measure(job: Job) -> dict[str, Any]:
    data = np.load(FILE)
    names = ("observations", "actions", "rewards", "terminals", "timeouts")
    dataset = d3rlpy.dataset.MDPDataset(*(data[name] for name in names))
    algorithm = make_config(job).create("cpu:0")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    return measure_torch_peer(
        job, lambda: algorithm.fit(dataset, job.cfg["frames"], **quiet), (type(algorithm), "update")
    )


if __name__ == "__main__":
    answer(measure=measure)

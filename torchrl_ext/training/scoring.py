"""Evaluating a stored run again, perhaps in a changed env."""

from __future__ import annotations

import contextlib
from pathlib import Path

from torchrl_ext import registry
from torchrl_ext.config.resume import for_evaluation
from torchrl_ext.envs import EnvMaker, groups_of
from torchrl_ext.graph import Compiler
from torchrl_ext.seeding import derive_seed
from torchrl_ext.training import checkpoints
from torchrl_ext.training.evaluation import Evaluator
from torchrl_ext.training.transfer import adapted, players_of


def evaluate(
    run: Path | str, *overrides: str, which: checkpoints.Which = "last"
) -> dict[str, float]:
    """The `eval_*` figures of a run's agent, with `env`, `groups`, `eval` or `seed` overridden."""
    cfg, changed_groups = for_evaluation(Path(run).expanduser(), overrides)
    agent = checkpoints.open_run(run, which)["agent"]
    registry.import_modules(cfg.imports)
    kept = {
        name: own for name, own in agent.get("frozen", {}).items() if name not in changed_groups
    }
    make_env, seed = EnvMaker(cfg.env, players_of(cfg, kept)), derive_seed(cfg.seed, "evaluation")
    with contextlib.closing(make_env(seed, 1)) as env:
        policy = adapted(agent, groups_of(env))
    against_random = bool(cfg.self_play.pool) and not changed_groups
    evaluator = Evaluator(make_env, policy, cfg.eval, seed, Compiler("trace"), against_random)
    with contextlib.closing(evaluator):
        return evaluator(agent["transform_state"])

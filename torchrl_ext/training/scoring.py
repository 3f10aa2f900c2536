"""Evaluating a stored run again, perhaps in a changed env."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torchrl_ext import registry
from torchrl_ext.config.resume import for_evaluation
from torchrl_ext.envs import EnvMaker, groups_of
from torchrl_ext.envs.watchdog import watching
from torchrl_ext.errors import UsageError
from torchrl_ext.graph import Compiler
from torchrl_ext.plain_data import from_config
from torchrl_ext.seeding import derive_seed
from torchrl_ext.training import checkpoints
from torchrl_ext.training.agent import controller_of, text_agent_of
from torchrl_ext.training.evaluation import Evaluator
from torchrl_ext.training.transfer import players_of


class StoredRun:
    """A run's saved `agent` and its `cfg`, with `env`, `groups`, `eval` or `seed` overridden."""

    def __init__(
        self,
        run: Path | str,
        overrides: Iterable[str] = (),
        which: checkpoints.Which = "last",
        text_too: bool = False,
    ) -> None:
        self.dir = Path(run).expanduser()
        self.cfg, self.changed_groups = for_evaluation(self.dir, overrides)
        self.agent = checkpoints.open_run(run, which, text_too)["agent"]
        self.seed = derive_seed(self.cfg.seed, "evaluation")
        registry.import_modules(self.cfg.imports)

    def env_maker(self, **changes: Any) -> EnvMaker:
        if not self.cfg.env.id:
            raise UsageError(f"{self.dir} was trained with no env. Name one with env.id=...")
        frozen = self.agent.get("frozen", {})
        kept = {name: own for name, own in frozen.items() if name not in self.changed_groups}
        return EnvMaker(from_config(self.cfg.env) | changes, players_of(self.cfg, kept))


def output_path(out: Path | str | None, default: Path) -> Path:
    """`out` may be a folder. Its suffix keeps a slip from replacing a file of another kind."""
    path = default if out is None else Path(out).expanduser()
    if path.is_dir() or str(out).endswith("/"):
        path /= default.name
    if path.suffix.lower() != default.suffix:
        raise UsageError(f"out must be a folder or end in {default.suffix}, unlike {out}.")
    return path


def evaluate(
    run: Path | str, *overrides: str, which: checkpoints.Which = "last"
) -> dict[str, float]:
    """The `eval_*` figures of a run's agent, with `env`, `groups`, `eval` or `seed` overridden."""
    stored = StoredRun(run, overrides, which, text_too=True)
    if text_agent := text_agent_of(stored.agent):
        with watching(stored.cfg.task.timeout, "task"):
            return text_agent.evaluate(stored.cfg)
    cfg, seed = stored.cfg, stored.seed
    make_env = stored.env_maker()
    with watching(cfg.env.timeout), contextlib.closing(make_env(seed, 1)) as env:
        policy: Any = controller_of(stored.agent, groups_of(env))
    against_random = bool(cfg.self_play.pool) and not stored.changed_groups
    evaluator = Evaluator(make_env, policy, cfg.eval, seed, Compiler("trace"), against_random)
    with watching(cfg.env.timeout), contextlib.closing(evaluator):
        return evaluator(stored.agent["transform_state"])

"""One module for each command of `torchrl-ext`: a line of help, and `main(argv)`.

Each imports what it needs inside `main`, so that `--help` and `list` do not wait for torch.
"""

from __future__ import annotations

import argparse
import sys
from typing import Any

from torchrl_ext import registry


def parser_for(module: str) -> argparse.ArgumentParser:
    name = module.rpartition(".")[2]
    return argparse.ArgumentParser(f"torchrl-ext {name}", description=sys.modules[module].__doc__)


def stored_run_parser(module: str, example: str) -> argparse.ArgumentParser:
    """For a command that takes a run's agent, and overrides of its config."""
    parser = parser_for(module)
    parser.add_argument("run", help="a run's folder")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help=f"such as {example}")
    parser.add_argument("--which", choices=("last", "best"), default="last")
    return parser


def env_parser(module: str) -> argparse.ArgumentParser:
    """For a command that takes an env, and overrides of its config."""
    parser = parser_for(module)
    parser.add_argument("env", help="an id, a registered name or module:factory")
    parser.add_argument("overrides", nargs="*", help="such as env=vmas or env.kwargs.size=4")
    parser.add_argument("--config-dir", help="a folder of your own configs")
    return parser


def env_config(args: argparse.Namespace, *defaults: str) -> Any:
    """The `env` section that an `env_parser`'s arguments give, with their `imports` made."""
    from torchrl_ext.config import compose
    from torchrl_ext.config.overrides import quoted

    overrides = (*defaults, *args.overrides, f"env.id={quoted(args.env)}")
    cfg = compose("ppo", *overrides, config_dir=args.config_dir)
    registry.import_modules(cfg.imports)
    return cfg.env

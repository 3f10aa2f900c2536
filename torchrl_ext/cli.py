"""The `torchrl-ext` command."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from torchrl_ext.errors import exit_on_mistake, unknown


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="torchrl-ext", description="RL recipes on TorchRL.")
    commands = parser.add_subparsers(dest="command", required=True)

    commands.add_parser("train", help="train a recipe, or sweep it with -m")

    listing = commands.add_parser("list", help="show the recipes, presets, envs and models")
    listing.add_argument(
        "what", nargs="?", help="a suite (gym, vmas, pettingzoo), to list its envs"
    )
    listing.add_argument("--config-dir", help="a folder of your own configs")
    listing.add_argument("--imports", nargs="*", default=[], help="modules that register things")

    check = commands.add_parser("check", help="step an env and say what is wrong with it")
    check.add_argument("env", help="an id, a registered name or module:factory")
    check.add_argument("overrides", nargs="*", help="such as env=vmas or env.kwargs.size=4")
    check.add_argument("--steps", type=int, default=2000)
    check.add_argument("--config-dir", help="a folder of your own configs")

    evaluation = commands.add_parser("eval", help="score a run's agent, perhaps in a changed env")
    evaluation.add_argument("run", help="a run's folder")
    evaluation.add_argument("overrides", nargs="*", help="such as eval.episodes=100")
    evaluation.add_argument("--which", choices=("last", "best"), default="last")

    with exit_on_mistake():
        if argv and argv[0][:1] != "-" and argv[0] not in commands.choices:
            raise unknown("command", argv[0], commands.choices)
        # Each command imports only what it needs, so that the quick ones stay quick.
        if argv[:1] == ["train"]:
            from torchrl_ext.launch import launch

            launch(None, argv[1:])
            return
        args = parser.parse_args(argv)
        if args.command == "list":
            from torchrl_ext.listing import describe

            print(describe(args.what, args.config_dir, args.imports))
        elif args.command == "eval":
            from torchrl_ext.training.scoring import evaluate

            for name, value in evaluate(args.run, *args.overrides, which=args.which).items():
                print(f"{name} {value:.6g}")
        else:
            _check(args)


def _check(args: argparse.Namespace) -> None:
    from torchrl_ext import registry
    from torchrl_ext.config import compose
    from torchrl_ext.config.overrides import quoted
    from torchrl_ext.envs.check import check_env

    overrides = ("env.num_envs=1", *args.overrides, f"env.id={quoted(args.env)}")
    cfg = compose("ppo", *overrides, config_dir=args.config_dir)
    registry.import_modules(cfg.imports)
    report = check_env(cfg.env, args.steps)
    print(report)
    if report.problems:
        raise SystemExit(1)

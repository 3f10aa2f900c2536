"""A recipe on the command line: one run, or a Hydra sweep."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hydra._internal.hydra import Hydra
from hydra.types import RunMode
from omegaconf import OmegaConf

from torchrl_ext.config import overrides as typed
from torchrl_ext.config import wandb_agent
from torchrl_ext.config.loader import Loader
from torchrl_ext.errors import UsageError, exit_on_mistake
from torchrl_ext.recipes import Function, Recipe, Target

if TYPE_CHECKING:
    from torchrl_ext.training.base_run import BaseRun


class Script(Recipe):
    def main(self) -> None:
        """Run with the command line's overrides."""
        with exit_on_mistake():
            launch(self, sys.argv[1:])


def recipe(
    name: str, starts_runs: bool = False, run: type[BaseRun] | None = None
) -> Callable[[Function], Script]:
    """Make `function(cfg, run)` a recipe whose config is `name`.yaml.

    `run` is the class of its second argument, if that is not `Run`.
    One that `starts_runs` of other recipes is `function(cfg)`, and returns its own `Result`.
    """
    if not isinstance(name, str):
        raise UsageError('Give the recipe the name of its config: @recipe("name").')
    return lambda function: Script(name, function, starts_runs, run)


def launch(own: Recipe | None, argv: Sequence[str]) -> None:
    """Run the script of `own`, or else `torchrl-ext train`, whose first argument is a recipe."""
    parser = _parser(own)
    args = parser.parse_intermixed_args(wandb_agent.without_its_flags(argv))
    if not (own or args.config_name) and args.overrides and "=" not in args.overrides[0]:
        args.config_name = args.overrides.pop(0)
    if not (own or args.config_name):
        if not args.help:
            raise UsageError("Name a recipe, as in `train ppo`. `torchrl-ext list` shows them all.")
        parser.print_help()
        return
    target = Target.of(own or args.config_name, args.config_dir, args.config_name)
    loader = Loader(target.config_dir)
    overrides = typed.parse(args.overrides, loader.hydra)
    app = Hydra(target.name, loader.hydra)
    for_hydra = typed.lines_of(filter(loader.is_for_hydra, overrides))

    if args.help:
        groups = "".join(f"  {g}: {', '.join(loader.options(g))}\n" for g in loader.groups())
        config = OmegaConf.to_yaml(target.configure(*args.overrides))
        print(f"{parser.format_help()}\ngroups:\n{groups}\nThe config of {target.name}:\n{config}")
    elif args.cfg or args.info:
        cfg = target.configure(*args.overrides)
        if args.info:
            app.show_info(args.info, target.name, for_hydra)
        if args.cfg in ("hydra", "all"):
            app.show_cfg(target.name, for_hydra, "hydra", None)
        if args.cfg in ("job", "all"):
            print(OmegaConf.to_yaml(cfg), end="")
    elif args.multirun or app.get_mode(target.name, for_hydra) == RunMode.MULTIRUN:
        from torchrl_ext.experiments.grid import run_grid

        run_grid(target, args.overrides, args.jobs or (None if args.ray else 1), args.ray)
    elif args.jobs or args.ray:
        raise UsageError("--jobs and --ray place the jobs of a sweep. Add -m.")
    else:
        print(target.start(target.configure(*args.overrides)))


def _parser(own: Recipe | None) -> argparse.ArgumentParser:
    """Hydra's flags, under Hydra's names."""
    parser = argparse.ArgumentParser(
        prog=None if own else "torchrl-ext train",
        usage=f"%(prog)s {'' if own else 'RECIPE '}[KEY=VALUE ...] [options]",
        description=own.__doc__ if own else "`torchrl-ext list` shows the recipes.",
        add_help=False,
    )
    flag = parser.add_argument
    flag("overrides", nargs="*", metavar="KEY=VALUE", help="such as seed=1 or model=gru")
    flag("-h", "--help", action="store_true", help="show this, and the recipe's groups and keys")
    flag("-m", "--multirun", action="store_true", help="sweep over values such as seed=0,1,2")
    flag("-j", "--jobs", type=int, metavar="N", help="how many jobs of a sweep run at once")
    flag("--ray", action="store_true", help="place the jobs of a sweep on Ray")
    flag("-cn", "--config-name", metavar="RECIPE", help="the config to run")
    flag("-cd", "--config-dir", metavar="FOLDER", help="a folder of your own configs")
    flag("-c", "--cfg", choices=("job", "hydra", "all"), help="show the config and stop")
    flag("--resolve", action="store_true", help=argparse.SUPPRESS)  # `--cfg job` always does
    infos = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")
    flag("-i", "--info", choices=infos, nargs="?", const="all", help="show how Hydra composes it")
    return parser

"""The `torchrl-ext` command."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import sys
from collections.abc import Sequence

from torchrl_ext import commands
from torchrl_ext.errors import exit_on_mistake, unknown


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    modules = {name: importlib.import_module(f"{commands.__name__}.{name}") for name in names}
    with exit_on_mistake():
        if argv and argv[0] in modules:
            modules[argv[0]].main(argv[1:])
            return
        if argv and argv[0][:1] != "-":
            raise unknown("command", argv[0], modules)
        parser = argparse.ArgumentParser(prog="torchrl-ext", description="RL recipes on TorchRL.")
        listed = parser.add_subparsers(metavar="COMMAND", required=True)
        for name, module in modules.items():
            listed.add_parser(name, help=module.__doc__)
        parser.parse_args(argv)

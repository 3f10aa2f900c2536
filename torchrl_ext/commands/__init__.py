"""One module for each command of `torchrl-ext`: a line of help, and `main(argv)`.

Each imports what it needs inside `main`, so that `--help` and `list` do not wait for torch.
"""

from __future__ import annotations

import argparse
import sys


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

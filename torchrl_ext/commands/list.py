"""Show the recipes, presets, envs and models."""

from torchrl_ext.commands import parser_for
from torchrl_ext.listing import describe


def main(argv: list[str]) -> None:
    parser = parser_for(__name__)
    parser.add_argument("what", nargs="?", help="a suite (gym, vmas, pettingzoo), to list its envs")
    parser.add_argument("--config-dir", help="a folder of your own configs")
    parser.add_argument("--imports", nargs="*", default=[], help="modules that register things")
    args = parser.parse_args(argv)
    print(describe(args.what, args.config_dir, args.imports))

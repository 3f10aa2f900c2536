"""Step an env and say what is wrong with it."""

from torchrl_ext import registry
from torchrl_ext.commands import parser_for


def main(argv: list[str]) -> None:
    parser = parser_for(__name__)
    parser.add_argument("env", help="an id, a registered name or module:factory")
    parser.add_argument("overrides", nargs="*", help="such as env=vmas or env.kwargs.size=4")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--config-dir", help="a folder of your own configs")
    args = parser.parse_intermixed_args(argv)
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

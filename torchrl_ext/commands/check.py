"""Step an env and say what is wrong with it."""

from torchrl_ext.commands import env_config, env_parser


def main(argv: list[str]) -> None:
    parser = env_parser(__name__)
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_intermixed_args(argv)
    from torchrl_ext.envs.check import check_env

    report = check_env(env_config(args, "env.num_envs=1"), args.steps)
    print(report)
    if report.problems:
        raise SystemExit(1)

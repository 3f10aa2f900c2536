"""Score a run's agent, perhaps in a changed env."""

from torchrl_ext.commands import stored_run_parser


def main(argv: list[str]) -> None:
    args = stored_run_parser(__name__, "eval.episodes=100").parse_intermixed_args(argv)
    from torchrl_ext.training.scoring import evaluate

    for name, value in evaluate(args.run, *args.overrides, which=args.which).items():
        print(f"{name} {value:.6g}")

"""Write a run's agent as one ONNX file."""

from torchrl_ext.commands import stored_run_parser


def main(argv: list[str]) -> None:
    parser = stored_run_parser(__name__, "env.id=..., for the env that the file is checked in")
    parser.add_argument("--out", help="by default, agent.onnx in the run's folder")
    args = vars(parser.parse_intermixed_args(argv))
    from torchrl_ext.deploy import export

    print(export(args.pop("run"), *args.pop("overrides"), **args))

"""Write a Minari dataset from runs, checkpoints or a random policy."""

from pathlib import Path

from torchrl_ext.commands import parser_for
from torchrl_ext.errors import UsageError


def main(argv: list[str]) -> None:
    parser = parser_for(__name__)
    parser.add_argument(
        "words",
        nargs="+",
        metavar="RUN|KEY=VALUE",
        help="run folders, checkpoint files or 'random', and overrides such as env.id=Pendulum-v1",
    )
    parser.add_argument("--out", help="a new folder or a Minari id (default: datasets/NAME)")
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--noise", type=levels, default=[0.0], help="such as 0.1, or 0,0.2,0.5")
    parser.add_argument("--expert", metavar="RUN", help="the run that normalised scores call 100")
    parser.add_argument("--which", choices=("last", "best"), default="last")
    parser.add_argument("--format", choices=("hdf5", "arrow", "parquet"), default="hdf5")
    args = parser.parse_intermixed_args(argv)
    policies = [word for word in args.words if "=" not in word or Path(word).exists()]
    if not policies:
        raise UsageError("Name what to record: a run's folder, a checkpoint file or 'random'.")
    from torchrl_ext.datasets import load_dataset
    from torchrl_ext.training.recording import record

    folder = record(
        policies,
        *(word for word in args.words if word not in policies),
        out=args.out or Path("datasets", Path(policies[0]).resolve().name),
        episodes=args.episodes,
        noise=args.noise,
        expert=args.expert,
        which=args.which,
        data_format=args.format,
    )
    print(load_dataset(folder))


def levels(text: str) -> list[float]:
    return [float(level) for level in text.split(",")]

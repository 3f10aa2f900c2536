"""Compare runs, as a page with figures and tables."""

from torchrl_ext.commands import parser_for
from torchrl_ext.errors import notify


def main(argv: list[str]) -> None:
    parser = parser_for(__name__)
    parser.add_argument("dirs", nargs="+", metavar="DIR", help="folders with runs at any depth")
    parser.add_argument("--metric", help="a column of metrics.csv; by default, eval.metric")
    parser.add_argument("--frames", type=int, help="score every run at this frame count")
    parser.add_argument(
        "--range",
        nargs=3,
        action="append",
        default=[],
        metavar=("TASK", "LOW", "HIGH"),
        help="the scores that count as 0 and 1 on a task",
    )
    parser.add_argument(
        "--by", action="append", default=[], metavar="KEY", help="also tell settings apart by KEY"
    )
    parser.add_argument("--top", type=int, default=10, help="how many settings the figures show")
    parser.add_argument("--out", help="the folder to write in; by default, the first DIR")
    args = parser.parse_intermixed_args(argv)
    try:
        ranges = {task: (float(low), float(high)) for task, low, high in args.range}
    except ValueError:
        parser.error("--range takes a task and two numbers, as in --range CartPole-v1 0 500")
    from torchrl_ext.reports import report, tables

    options = {name: getattr(args, name) for name in ("metric", "frames", "by", "top", "out")}
    made = report(*args.dirs, ranges=ranges, **options)
    best = made.table.groupby("task", sort=False).head(args.top).reset_index(drop=True)
    print(tables.rounded(best).to_string(index=False))
    for note in made.notes:
        notify(note)
    print(f"Wrote {made.path}")

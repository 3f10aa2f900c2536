"""Search for a recipe's best setting."""

from torchrl_ext.commands import parser_for


def main(argv: list[str]) -> None:
    parser = parser_for(__name__)
    flag = parser.add_argument
    flag("recipe")
    flag(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="one value fixes a key, and gamma=0.9,0.99 or 'tau=interval(0.01,0.1)' searches it",
    )
    flag("--trials", type=int, default=20, help="the study's total (default: 20)")
    flag("--seeds", type=int, default=3, help="runs per trial (default: 3)")
    flag("--fresh-seeds", type=int, default=5, help="new runs of the best setting (default: 5)")
    flag("--no-prune", dest="prune", action="store_false", help="finish every trial")
    flag("-j", "--jobs", type=int, metavar="N", help="trials at once (default: one to a core)")
    flag("--storage", metavar="URL", help="redis://... or an SQLAlchemy URL, to share the study")
    flag("--ray", action="store_true", help="place the trials on Ray")
    flag("-cd", "--config-dir", metavar="FOLDER", help="a folder of your own configs")
    options = vars(parser.parse_intermixed_args(argv))
    from torchrl_ext.experiments.tuning import tune

    print(tune(options.pop("recipe"), *options.pop("overrides"), **options))

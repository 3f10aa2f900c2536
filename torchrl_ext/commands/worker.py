"""Play a language-model task, and send the rollouts to a hub."""

import signal
import sys

from torchrl_ext.commands import parser_for
from torchrl_ext.errors import missing_extra


def main(argv: list[str]) -> None:
    parser = parser_for(__name__)
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE", help="such as task=format or logger=wandb")
    add("--hub", default="http://127.0.0.1:8000", help="its address")
    add("--name", help="workers of one name are logged together (default: the task's id)")
    add("--weight", type=float, default=1.0, help="its share of the rollouts, among all workers")
    add("--min-share", type=float, help="the share of each batch that is kept for it")
    add("--server", help="an OpenAI-compatible address to generate with, in place of a local model")
    add("--server-model", help="the model's name there, if it serves several")
    add("--key-env", metavar="VARIABLE", help="the environment variable with the server's key")
    add("--patience", type=float, default=300, help="seconds for the hub or server to come back")
    add("--config-dir", help="a folder of your own configs")
    options = vars(parser.parse_intermixed_args(argv))
    try:
        from torchrl_ext.llm.worker import work
        from torchrl_ext.llm.worker_config import Options
    except ModuleNotFoundError:
        raise missing_extra("A worker", "llm") from None

    outer = signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        work(*options.pop("overrides"), options=Options(**options))
    finally:
        signal.signal(signal.SIGTERM, outer)

"""Pass rollouts of a language model from workers to a trainer, by Atropos's API."""

import argparse
import dataclasses
import signal
from pathlib import Path

from torchrl_ext.access import TOKEN_VARIABLE, read_token
from torchrl_ext.commands import parser_for
from torchrl_ext.errors import missing_extra
from torchrl_ext.llm.hub.limits import Limits


def main(argv: list[str]) -> None:
    parser = parser_for(__name__)
    parser.add_argument("--host", default="127.0.0.1", help=f"others need {TOKEN_VARIABLE} set")
    parser.add_argument("--port", type=int, default=8000, help="8000 unless given; 0 for any")
    parser.add_argument("--metrics-port", type=int, help="for ZeroMQ; as last time, or any")
    parser.add_argument("--dir", type=Path, help="where the queue is kept; runs/hub-PORT")
    for limit in dataclasses.fields(Limits):
        option, meaning = limit.name.replace("_", "-"), f"{limit.metadata['help']}; {limit.default}"
        parser.add_argument(f"--{option}", type=float, default=limit.default, help=meaning)
    args = parser.parse_args(argv)
    import asyncio

    asyncio.run(_serve(args))


async def _serve(args: argparse.Namespace) -> None:
    import asyncio

    try:
        from torchrl_ext.llm.hub.server import open_hub
    except ModuleNotFoundError:
        raise missing_extra("The hub", "llm") from None

    limits = Limits(*(getattr(args, limit.name) for limit in dataclasses.fields(Limits)))
    folder = (args.dir or Path(f"runs/hub-{args.port}")).expanduser()
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with open_hub(
        folder, limits, args.host, args.port, args.metrics_port, read_token()
    ) as hub:
        print(
            f"The hub is at {hub.address} and takes metrics at {hub.metrics_address}. "
            f"{folder} holds {hub.exchange.queue.groups} groups.",
            flush=True,
        )
        await stop.wait()

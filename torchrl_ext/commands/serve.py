"""Offer an env over HTTP, for env=remote."""

import os
import signal
import sys

from torchrl_ext.access import read_token
from torchrl_ext.commands import env_config, env_parser
from torchrl_ext.errors import UsageError

_OWN_KEYS = ("env.kwargs", "env.workers", "env.groups", "env.continuous_actions", "imports")


def main(argv: list[str]) -> None:
    parser = env_parser(__name__)
    parser.add_argument("--host", default="127.0.0.1", help="others need TORCHRL_EXT_TOKEN set")
    parser.add_argument("--port", type=int, default=os.environ.get("TORCHRL_EXT_PORT", "1337"))
    args = parser.parse_intermixed_args(argv)
    for key in (override.partition("=")[0].lstrip("+~") for override in args.overrides):
        if key != "env" and not key.startswith(_OWN_KEYS):
            raise UsageError(f"Set {key} in the trainer. serve takes env, {', '.join(_OWN_KEYS)}.")
    from torchrl_ext.serving import EnvServer

    with EnvServer(env_config(args), args.host, args.port, read_token()) as server:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        print(f"Serving {args.env}. Train with: env=remote env.id={server.address}", flush=True)
        server.serve_forever()

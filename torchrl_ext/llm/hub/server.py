"""A whole hub: its journal, its HTTP port and its ZeroMQ port."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from torchrl_ext.access import check_exposure, host_and_port
from torchrl_ext.errors import UsageError
from torchrl_ext.llm.hub.api import Api
from torchrl_ext.llm.hub.exchange import Exchange
from torchrl_ext.llm.hub.journal import Journal
from torchrl_ext.llm.hub.limits import Limits
from torchrl_ext.llm.hub.relay import Relay


class Hub(NamedTuple):
    address: str
    metrics_address: str
    exchange: Exchange
    relay: Relay


@contextlib.asynccontextmanager
async def open_hub(
    folder: Path, limits: Limits, host: str, port: int, metrics_port: int | None, token: str
) -> AsyncIterator[Hub]:
    """Serves for as long as it is open. Port 0 takes any free one."""
    check_exposure(host, token)
    async with contextlib.AsyncExitStack() as stack:
        with _explained(host, port, "--port"):
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = stack.enter_context(socket.create_server((host, port), family=family))
        host, port = listener.getsockname()[:2]
        journal = stack.enter_context(contextlib.closing(Journal(folder)))
        metrics_port = journal.metrics_port if metrics_port is None else metrics_port
        with _explained(host, metrics_port, "--metrics-port"):
            relay = Relay(host, metrics_port, token, limits.metrics_timeout)
        stack.callback(relay.close)
        journal.metrics_port, exchange = relay.port, Exchange(journal, limits)

        thread = threading.Thread(target=relay.serve, name="relay", daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(relay.stop)

        api = Api(exchange, limits, token, relay.port)
        server = web.Server(api.handle, access_log=None, auto_decompress=False)
        runner = web.ServerRunner(server, shutdown_timeout=0.5)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener, backlog=1024).start()
        address, metrics = host_and_port(host, port), host_and_port(host, relay.port)
        yield Hub(f"http://{address}", f"tcp://{metrics}", exchange, relay)


@contextlib.contextmanager
def _explained(host: str, port: int, option: str) -> Iterator[None]:
    try:
        if not 0 <= port < 1 << 16:
            raise OSError(0, "ports run from 0 to 65535")
        yield
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UsageError(f"Cannot serve at {host}:{port} (--host, {option}): {cause}.") from None

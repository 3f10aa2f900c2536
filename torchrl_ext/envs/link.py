"""One connection to a served env, and the session that it holds there."""

from __future__ import annotations

import contextlib
import json
import re
import selectors
import socket
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from torchrl_ext.access import TOKEN_VARIABLE, read_token
from torchrl_ext.envs import http_messages
from torchrl_ext.envs.launched import Launched
from torchrl_ext.envs.wire import MALFORMED
from torchrl_ext.errors import UsageError

_LARGEST_REPLY = 1 << 30
_SECONDS_BETWEEN_TRIES = 0.1
# An address that has never answered is more likely mistyped than restarting.
_FIRST_PATIENCE = 15
_GONE = (404, 502, 503, 504)


class LinkLostError(Exception):
    """Whether the request took effect is unknown, so its session is of no more use."""


@dataclass
class Server:
    scheme: str
    host: str
    port: int
    path: str
    launched: Launched | None = None
    has_answered: bool = False

    @classmethod
    def at(cls, address: str) -> Server:
        if re.search("[@?#]", address):  # The message must not repeat what may be a secret.
            raise UsageError(f"env.id is saved, so it takes no token. Set {TOKEN_VARIABLE}.")
        with contextlib.suppress(ValueError):
            url = urlsplit(address if "://" in address else f"http://{address}")
            scheme, usual = url.scheme, {"http": 80, "https": 443}.get(url.scheme)
            if usual and url.hostname and ("://" in address or url.port is not None):
                port = usual if url.port is None else url.port
                return cls(scheme, url.hostname, port, quote(url.path.rstrip("/"), "/%"))
        raise UsageError(f"env=remote needs an env.id like http://127.0.0.1:1337, not '{address}'.")

    @property
    def current_port(self) -> int:
        return self.launched.port if self.launched else self.port

    def __str__(self) -> str:
        return f"{self.scheme}://{self.host}:{self.current_port}{self.path}"


class Link:
    """No request is ever sent twice, so a server need not recognise repeats."""

    def __init__(self, server: Server, timeout: float, patience: float) -> None:
        self.server, self._timeout, self._patience = server, timeout, patience
        host = f"[{server.host}]" if ":" in server.host else server.host.encode("idna").decode()
        self._headers = f"Authorization: Bearer {token}\r\n" if (token := read_token()) else ""
        if server.launched:
            server.launched.acquire()
        self._headers += f"Host: {host}:{server.current_port}\r\n"
        self._socket: socket.socket | None = None
        self._selector: selectors.BaseSelector
        self._replies: http_messages.Stream
        self._session = ""

    def open(self, options: dict[str, Any]) -> dict[str, Any]:
        """A new session in place of any earlier one, as soon as the server is there."""
        server = self.server
        self._end_session()
        is_known = server.has_answered or server.launched
        patience = self._patience if is_known else min(self._patience, _FIRST_PATIENCE)
        deadline = time.monotonic() + patience
        while True:
            if server.launched:
                server.launched.revive()
            try:
                self._request("POST", "", options)
                reply = self.receive()
                break
            except LinkLostError as error:
                if time.monotonic() >= deadline:
                    raise UsageError(
                        f"No simulator answered at {server} within {patience:g} s ({error}). "
                        "Start one there, as with `torchrl-ext serve ENV`."
                    ) from None
                time.sleep(_SECONDS_BETWEEN_TRIES)
        server.has_answered = True
        if server.launched:
            server.launched.has_answered = True
        with self.reading():
            self._session = "/" + quote(str(reply.pop("session")), safe="")
        return reply

    def send(self, verb: str, body: dict[str, Any]) -> None:
        self._request("POST", f"{self._session}/{verb}", body)

    def receive(self) -> Any:
        with self._watching():
            words, headers = http_messages.read_head(self._replies)
            if not (words[0].startswith("HTTP/") and words[1:] and words[1].isdecimal()):
                raise UsageError(f"What answers at {self.server} does not speak HTTP.")
            status = int(words[1])
            content = http_messages.read_body(self._replies, headers, _LARGEST_REPLY, status != 204)
            if http_messages.is_last(words[0], headers):
                self._disconnect()
        if status in _GONE and (self._session or status != 404):
            raise LinkLostError(f"status {status}")
        if status == 401:
            raise UsageError(f"{self.server} needs its token. Put it in {TOKEN_VARIABLE}.")
        if status // 100 != 2:
            raise UsageError(f"{self.server} answered {status}: {_reason(content)}")
        with self.reading():
            return json.loads(content)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (*MALFORMED, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UsageError(f"The reply of {self.server} breaks the protocol: {cause}.") from None

    def _request(self, method: str, path: str, body: dict[str, Any]) -> None:
        with self._watching():
            if self._socket is None or self._selector.select(0):  # Servers close idle connections.
                self._connect()
            assert self._socket is not None
            line = f"{method} {self.server.path}/v1/sessions{path} HTTP/1.1"
            self._socket.sendall(http_messages.message(line, self._headers, body))

    def _connect(self) -> None:
        self._disconnect()
        server = self.server
        connected = socket.create_connection((server.host, server.current_port), self._timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        if server.scheme == "https":
            context = ssl.create_default_context()
            connected = context.wrap_socket(connected, server_hostname=server.host)
        self._socket, self._replies = connected, connected.makefile("rb")
        self._selector = selectors.DefaultSelector()
        self._selector.register(connected, selectors.EVENT_READ)

    def _disconnect(self) -> None:
        if self._socket is not None:
            for part in (self._selector, self._replies, self._socket):
                part.close()
            self._socket = None

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self._disconnect()
            if isinstance(error, ssl.SSLCertVerificationError):
                raise UsageError(f"{self.server} is not trusted: {error.verify_message}.") from None
            if isinstance(error, http_messages.MessageError):
                raise UsageError(f"The reply of {self.server} cannot be read. {error}") from None
            if not isinstance(error, OSError):
                raise
            launched = self.server.launched
            if isinstance(error, TimeoutError) and launched and launched.has_answered:
                launched.stop()
            raise LinkLostError(error.strerror or error) from None

    def _end_session(self) -> None:
        if self._session:
            with contextlib.suppress(LinkLostError, UsageError):
                self._request("DELETE", self._session, {})
                self.receive()
            self._session = ""

    def close(self) -> None:
        self._end_session()
        self._disconnect()
        if self.server.launched:
            self.server.launched.release()


def _reason(content: bytes) -> str:
    text = content[:10_000].decode(errors="replace")
    with contextlib.suppress(*MALFORMED, RecursionError):
        text = str(json.loads(text)["error"])
    if token := read_token():
        text = text.replace(token, "[token]")
    return "".join(letter if letter.isprintable() else " " for letter in text[:500])

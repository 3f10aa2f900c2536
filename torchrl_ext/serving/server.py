"""The HTTP around a served env's sessions."""

from __future__ import annotations

import contextlib
import hmac
import ipaddress
import json
import re
import socket
import socketserver
import threading
import traceback
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from typing import Any

from torchrl_ext.envs.wire import TOKEN_VARIABLE
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.serving.sessions import Body, RefusalError, Sessions

LARGEST_REQUEST = 64 << 20
_ROUTE = re.compile(r"(POST) /v1/sessions(?:/(\w+)/(reset|step|render))?|DELETE /v1/sessions/(\w+)")


class EnvServer(socketserver.ThreadingTCPServer):
    """Serves the env of an `env` config from `serve_forever`. Port 0 takes any free one."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, config: Mapping[str, Any], host: str = "127.0.0.1", port: int = 0, token: str = ""
    ) -> None:
        if not (token or _is_loopback(host)):
            raise UsageError(
                f"Other machines could reach {host or 'every address'}. Put a token in "
                f"{TOKEN_VARIABLE}, here and for the trainer."
            )
        self.token, self.sessions, self.lock = token, Sessions(config), threading.Lock()
        self.sessions.close(self.sessions.open({"copies": 1})["session"])  # Mistakes show at once.
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", error)
            raise UsageError(f"Cannot serve at {host}:{port}: {cause}.") from None
        shown = f"[{host}]" if ":" in host else host
        self.address = f"http://{shown}:{self.server_address[1]}"

    def server_close(self) -> None:
        super().server_close()
        with self.lock:
            self.sessions.close_all()


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


class _Handler(BaseHTTPRequestHandler):
    server: EnvServer
    protocol_version = "HTTP/1.1"
    timeout = 60
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def answer(self) -> None:
        reply: Body
        try:
            status, reply = 200, self._reply_to(self._body())
        except RefusalError as refusal:
            status, reply = refusal.status, {"error": str(refusal)}
            self.close_connection = True  # The request's body may lie unread.
        content = json.dumps(reply, separators=(",", ":")).encode()
        head = (
            f"HTTP/1.1 {status} {self.responses[status][0]}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(content)}\r\n"
            + "Connection: close\r\n"
            * self.close_connection
        )
        self.wfile.write(f"{head}\r\n".encode() + content)

    do_GET = do_POST = do_DELETE = answer  # noqa: N815

    def _body(self) -> Body:
        token, given = self.server.token, self.headers.get("Authorization", "")
        if token and not hmac.compare_digest(given.encode(), f"Bearer {token}".encode()):
            raise RefusalError(401, "This server needs its token.")
        if "Origin" in self.headers:  # Any page that the user visits can reach loopback.
            raise RefusalError(403, "This server does not answer web pages.")
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not re.fullmatch("[0-9]{1,18}", length):
            raise RefusalError(411, "A request needs a Content-Length.")
        if int(length) > LARGEST_REQUEST:
            raise RefusalError(413, f"A request may have {LARGEST_REQUEST:,} bytes.")
        content = self.rfile.read(int(length))
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(content or "{}"), dict):
                return body
        raise RefusalError(400, "A request's body must be a JSON object.")

    def _reply_to(self, body: Body) -> Body:
        if not (route := _ROUTE.fullmatch(f"{self.command} {self.path}")):
            raise RefusalError(404, "A simulator is served here. Start with POST /v1/sessions.")
        _, name, verb, ended = route.groups()
        sessions = self.server.sessions
        try:
            with self.server.lock:
                if ended:
                    return sessions.close(ended)
                return sessions.call(name, verb, body) if verb else sessions.open(body)
        except RefusalError:
            raise
        except UsageError as error:
            raise RefusalError(422, str(error)) from None
        except Exception as error:
            notify(traceback.format_exc())
            cause = f"The env raised {type(error).__name__}: {error}"
            raise RefusalError(500, f"{cause}. The server has the traceback.") from None

    def log_message(self, format: str, *args: Any) -> None:
        pass

"""The HTTP around a served env's sessions."""

from __future__ import annotations

import contextlib
import json
import re
import socket
import socketserver
import threading
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from torchrl_ext import access
from torchrl_ext.envs import http_messages
from torchrl_ext.envs.http_messages import MessageError
from torchrl_ext.errors import UsageError, notify
from torchrl_ext.serving.sessions import Body, Sessions

LARGEST_REQUEST = 64 << 20
_ROUTE = re.compile(r"(POST) /v1/sessions(?:/(\w+)/(reset|step|render))?|DELETE /v1/sessions/(\w+)")


class EnvServer(socketserver.ThreadingTCPServer):
    """Serves the env of an `env` config from `serve_forever`. Port 0 takes any free one."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, config: Mapping[str, Any], host: str = "127.0.0.1", port: int = 0, token: str = ""
    ) -> None:
        access.check_exposure(host, token)
        self.token, self.sessions, self.lock = token, Sessions(config), threading.Lock()
        self.sessions.close(self.sessions.open({"copies": 1})["session"])  # Mistakes show at once.
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, OverflowError) as error:
            cause = getattr(error, "strerror", error)
            raise UsageError(f"Cannot serve at {host}:{port}: {cause}.") from None
        self.address = f"http://{access.host_and_port(host, self.server_address[1])}"

    def server_close(self) -> None:
        super().server_close()
        with self.lock:
            self.sessions.close_all()


class _Handler(socketserver.StreamRequestHandler):
    server: EnvServer
    timeout = 60
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # The client has left, or has been silent too long.
            while self._answer():
                pass

    def _answer(self) -> bool:
        """Whether the connection can take another request."""
        try:
            words, headers = http_messages.read_head(self.rfile)
            status, reply = 200, self._reply_to(" ".join(words[:2]), self._body(headers))
            is_last = http_messages.is_last(words[-1], headers)
        except MessageError as refusal:  # The request's body may lie unread.
            status, reply, is_last = refusal.status, {"error": str(refusal)}, True
        line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
        self.wfile.write(http_messages.message(line, "Connection: close\r\n" * is_last, reply))
        return not is_last

    def _body(self, headers: Mapping[str, str]) -> Body:
        if refusal := access.refusal(headers, self.server.token):
            raise MessageError(*refusal)
        content = http_messages.read_body(self.rfile, headers, LARGEST_REQUEST, to_end=False)
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(body := json.loads(content or "{}"), dict):
                return body
        raise MessageError(400, "A request's body must be a JSON object.")

    def _reply_to(self, request: str, body: Body) -> Body:
        if not (route := _ROUTE.fullmatch(request)):
            raise MessageError(404, "A simulator is served here. Start with POST /v1/sessions.")
        _, name, verb, ended = route.groups()
        sessions = self.server.sessions
        try:
            with self.server.lock:
                if ended:
                    return sessions.close(ended)
                return sessions.call(name, verb, body) if verb else sessions.open(body)
        except MessageError:
            raise
        except UsageError as error:
            raise MessageError(422, str(error)) from None
        except Exception as error:
            notify(traceback.format_exc())
            cause = f"The env raised {type(error).__name__}: {error}"
            raise MessageError(500, f"{cause}. The server has the traceback.") from None

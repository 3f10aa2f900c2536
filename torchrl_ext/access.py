"""Who may reach a server of this project: this machine's programs, or whoever has the token."""

from __future__ import annotations

import base64
import contextlib
import hmac
import ipaddress
import os
import re
from collections.abc import Mapping

from torchrl_ext.errors import UsageError

TOKEN_VARIABLE = "TORCHRL_EXT_TOKEN"
_DIRECT = re.compile(r"(localhost|[\d.]+|\[[\da-f:.]+\])(:\d+)?", re.IGNORECASE)


def read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not re.fullmatch(r"[!-~]*", token):
        raise UsageError(f"{TOKEN_VARIABLE} must be printable ASCII with no spaces.")
    return token


def is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def check_exposure(host: str, token: str) -> None:
    if not (token or is_loopback(host)):
        raise UsageError(
            f"Other machines could reach {host or 'every address'}. Put a token in "
            f"{TOKEN_VARIABLE}, here and for the trainer."
        )


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def admits(token: str, given: str) -> bool:
    return not token or hmac.compare_digest(given.encode(errors="replace"), token.encode())


def refusal(headers: Mapping[str, str], token: str) -> tuple[int, str] | None:
    """The status and reason that turn a request away. Headers are looked up in lower case."""
    if token and not admits(token, _credential(headers.get("authorization", ""))):
        return 401, "This server needs its token."
    # Any page that the user visits can reach loopback, and an image's request has no origin.
    is_browser = headers.get("user-agent", "").startswith("Mozilla/")
    if is_browser or "origin" in headers or "sec-fetch-site" in headers:
        return 403, "This server does not answer web pages."
    # A page can also point its own name at loopback, and then passes for a local client.
    if not (token or _DIRECT.fullmatch(headers.get("host", "localhost"))):
        return 403, f"Call localhost or an IP address, or set {TOKEN_VARIABLE} at both ends."
    return None


def _credential(authorization: str) -> str:
    """A bearer token, or the password that clients take from http://user:password@host."""
    scheme, _, given = authorization.partition(" ")
    if scheme == "Basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(given).decode().partition(":")[2]
    return given if scheme == "Bearer" else ""

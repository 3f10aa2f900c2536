"""HTTP/1.1 messages with JSON bodies.

A request through `http.client` and `http.server`, or through h11, takes three times as long. That
would leave a cheap env at about half of its speed in one process.
"""

from __future__ import annotations

import io
import json
import re
from collections.abc import Mapping
from typing import Any

_LONGEST_LINE, _MOST_HEADERS = 8192, 100

Stream = io.BufferedIOBase


class MessageError(Exception):
    """With the status that a server answers."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def message(first_line: str, headers: str, body: Any) -> bytes:
    content = json.dumps(body, separators=(",", ":"))
    head = f"{first_line}\r\n{headers}Content-Type: application/json\r\n"
    return f"{head}Content-Length: {len(content)}\r\n\r\n{content}".encode()


def read_head(stream: Stream) -> tuple[list[str], dict[str, str]]:
    """The words of the first line, and the headers by their names in lower case."""
    return _line(stream).split(" ", 2), _headers(stream)


def read_body(stream: Stream, headers: Mapping[str, str], limit: int, to_end: bool) -> bytes:
    """A body of no stated length is empty, or with `to_end` lasts until the stream closes."""
    if "transfer-encoding" in headers:
        content = bytearray()
        while size := _number(_line(stream).partition(";")[0], 16):
            content += _exactly(stream, _within(len(content) + size, limit) - len(content))
            _line(stream)
        _headers(stream)
        return bytes(content)
    if "content-length" in headers or not to_end:
        return _exactly(stream, _within(_number(headers.get("content-length", "0"), 10), limit))
    rest = stream.read(limit + 1)
    _within(len(rest), limit)
    return rest


def is_last(version: str, headers: Mapping[str, str]) -> bool:
    return version != "HTTP/1.1" or headers.get("connection", "").lower() == "close"


def _line(stream: Stream) -> str:
    line = stream.readline(_LONGEST_LINE)
    if len(line) == _LONGEST_LINE:
        raise MessageError(431, "A header is too long.")
    if not line.endswith(b"\n"):
        raise ConnectionError("the connection closed")
    return line.decode("latin-1").strip()


def _headers(stream: Stream) -> dict[str, str]:
    headers: dict[str, str] = {}
    for _ in range(_MOST_HEADERS):
        if not (line := _line(stream)):
            return headers
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    raise MessageError(431, "There are too many headers.")


def _number(text: str, base: int) -> int:
    if not re.fullmatch("[0-9]{1,18}" if base == 10 else "[0-9a-fA-F]{1,16}", text):
        raise MessageError(400, "The body's length is no number.")
    return int(text, base)


def _within(size: int, limit: int) -> int:
    if size > limit:
        raise MessageError(413, f"A body may have at most {limit:,} bytes.")
    return size


def _exactly(stream: Stream, size: int) -> bytes:
    if len(content := stream.read(size)) < size:
        raise ConnectionError("the connection closed")
    return content

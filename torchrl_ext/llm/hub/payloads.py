"""From a request's bytes to checked values, or to a refusal that names the field."""

from __future__ import annotations

import re
from typing import Any

import msgspec
from isal import isal_zlib

from torchrl_ext.llm.groups import DEEPEST
from torchrl_ext.llm.hub.messages import RefusedError

# Two bytes of JSON make a list of 56, so a limit on bytes alone would not bound memory.
_MOST_CONTAINERS = 2_000_000
_TOO_DEEP = re.compile(rb"(?:[\[{][^\[\]{}]*+){%d}" % (DEEPEST + 1))


def inflated(body: bytes, encoding: str, largest: int, kind: Any) -> bytes:
    encoding = encoding.strip().lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "x-gzip"):
        raise RefusedError(415, "Content-Encoding must be gzip, or absent.")
    stream = isal_zlib.decompressobj(wbits=31)
    try:
        text = stream.decompress(body, largest + 1)
    except isal_zlib.error:  # type: ignore[misc]  # Its stub declares an instance.
        text = b""
    if len(text) > largest:
        raise too_large(text, largest, kind)
    if body and (not stream.eof or stream.unused_data):
        raise RefusedError(400, "Content-Encoding is gzip, but the body is not one whole gzip.")
    return text


def too_large(start: bytes, largest: int, kind: Any) -> RefusedError:
    field = _field_at(start, len(start), kind)
    return RefusedError(
        413, f"The body passes {largest / 2**20:g} MiB, the hub's --max-body-mb, in {field}."
    )


def decoded[Value](text: bytes, kind: type[Value]) -> Value:
    if len(text) > 2 * _MOST_CONTAINERS and text.count(b"[") + text.count(b"{") > _MOST_CONTAINERS:
        field = _field_at(text, len(text) // 2, kind)
        raise RefusedError(413, f"The body has over {_MOST_CONTAINERS:,} lists, as in {field}.")
    try:
        # Atropos's server takes 7.0 as an integer too.
        return msgspec.json.decode(text, type=kind, strict=False)
    except msgspec.ValidationError as error:
        raise RefusedError(422, str(error)[:500]) from None
    except RecursionError:
        found = _TOO_DEEP.search(text)
        field = _field_at(text, found.end() if found else len(text), kind)
        raise RefusedError(422, f"{field} is nested more than {DEEPEST} deep") from None
    except UnicodeDecodeError:
        raise RefusedError(422, "The body is not UTF-8.") from None
    except msgspec.DecodeError as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        position = int(byte[1]) if byte else len(text)
        field = _field_at(text, position, kind)
        if text.startswith((b"NaN", b"Infinity"), position):
            raise RefusedError(422, f"{field} holds a NaN or an infinity") from None
        raise RefusedError(422, f"{error}, in {field}") from None


def _field_at(text: bytes, position: int, kind: Any) -> str:
    """The last of `kind`'s fields to start before `position`, in JSON that cannot be parsed."""
    (struct,) = getattr(kind, "__args__", [kind])
    starts = {n: text.rfind(b'"%s"' % n.encode(), 0, position) for n in struct.__struct_fields__}
    name = max(starts, key=starts.__getitem__)
    return f"`{name}`" if starts[name] >= 0 else "the body"

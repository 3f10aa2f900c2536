import io

import pytest

from torchrl_ext.envs.http_messages import MessageError, read_body, read_head


def body_of(rest, limit=100):
    stream = io.BytesIO(b"HTTP/1.1 200 OK\r\n" + rest)
    words, headers = read_head(stream)
    assert words == ["HTTP/1.1", "200", "OK"]
    return read_body(stream, headers, limit, to_end=True), stream.read()


FRAMINGS = [
    (b"CONTENT-length:  12 \r\n\r\nhello, worldnext", b"next"),
    (b"Transfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\nA\r\nllo, world\r\n0\r\n\r\nnext", b"next"),
    (b"\r\nhello, world", b""),
]


@pytest.mark.parametrize(("rest", "left"), FRAMINGS)
def test_each_way_to_end_a_body(rest, left):
    assert body_of(rest) == (b"hello, world", left)
    with pytest.raises(MessageError, match="at most 11 bytes"):
        body_of(rest, limit=11)


@pytest.mark.parametrize("rest", [rest.removesuffix(left) for rest, left in FRAMINGS[:2]])
def test_a_message_that_is_cut_anywhere_is_a_lost_connection(rest):
    for length in range(len(rest)):
        with pytest.raises(ConnectionError):
            body_of(rest[:length])


@pytest.mark.parametrize("rest", [b"a: b\r\n" * 101, b"a" * 9000, b"Content-Length: -1\r\n\r\n"])
def test_unreasonable_headers_are_refused(rest):
    with pytest.raises(MessageError):
        body_of(rest)

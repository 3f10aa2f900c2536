"""The hub's ZeroMQ socket. Workers connect to it, so they need no port of their own."""

from __future__ import annotations

import contextlib
import time

import msgspec
import zmq

from torchrl_ext.access import admits, host_and_port
from torchrl_ext.llm.hub.aggregation import Series
from torchrl_ext.llm.hub.messages import LARGEST_NOTE, Note

_SECONDS_BETWEEN_PROBES, _MOST_SERIES = 0.2, 256


class Relay:
    def __init__(self, host: str, port: int, token: str, timeout: float) -> None:
        self._token, self._timeout = token, timeout
        self.series: dict[tuple[str, str], Series] = {}
        self._routes: dict[tuple[Series, str], bytes] = {}
        self._is_open = True
        self._context = zmq.Context()
        socket = self._socket = self._context.socket(zmq.ROUTER)
        socket.linger, socket.ipv6, socket.router_mandatory = 0, ":" in host, True
        socket.maxmsgsize, socket.rcvhwm, socket.sndhwm = LARGEST_NOTE, 8, 8
        # ZeroMQ's own thread answers these, so a busy worker passes and a lost machine does not.
        socket.heartbeat_ivl, socket.heartbeat_timeout = 2000, 15000
        try:
            socket.bind(f"tcp://{host_and_port(host, port)}")
        except zmq.ZMQError as error:
            self._context.destroy()
            raise OSError(error.errno, zmq.strerror(error.errno or 0)) from None
        self.port = int(socket.getsockopt_string(zmq.LAST_ENDPOINT).rpartition(":")[2])

    def serve(self) -> None:
        """Until `stop`. In a thread of its own, so that a large batch does not delay answers."""
        next_probe = 0.0
        while self._is_open:
            if self._socket.poll(int(_SECONDS_BETWEEN_PROBES * 1000)):
                route, *_, message = self._socket.recv_multipart()
                with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                    self._answer(route, msgspec.msgpack.decode(message, type=Note))
            if (now := time.monotonic()) >= next_probe:
                next_probe = now + _SECONDS_BETWEEN_PROBES
                self._probe(now)

    def stop(self) -> None:
        self._is_open = False

    def close(self) -> None:
        self._context.destroy()

    def _answer(self, route: bytes, note: Note) -> None:
        if not admits(self._token, note.token):
            return
        key, now = (note.run_key, note.env_type), time.monotonic()
        if key not in self.series:
            if len(self.series) >= _MOST_SERIES:
                self.series = {k: series for k, series in self.series.items() if series.instances}
            self.series[key] = Series(note.env_type, self._timeout, now)
        series = self.series[key]
        self._routes[series, note.instance] = route
        self._reaches(route, msgspec.msgpack.encode(series.hear(note, now)))

    def _probe(self, now: float) -> None:
        for (series, instance), route in list(self._routes.items()):
            if not self._reaches(route, b""):
                del self._routes[series, instance], series.instances[instance]
        for series in self.series.values():
            series.close_steps(now)

    def _reaches(self, route: bytes, message: bytes) -> bool:
        try:
            self._socket.send_multipart([route, message], zmq.NOBLOCK)
        except zmq.ZMQError as error:
            return error.errno != zmq.EHOSTUNREACH
        return True

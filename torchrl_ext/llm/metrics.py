"""A worker's side of the metrics that the hub gathers over ZeroMQ."""

from __future__ import annotations

import contextlib
import math
import statistics
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from typing import Protocol

import msgspec
import zmq

from torchrl_ext.access import read_token
from torchrl_ext.errors import notify
from torchrl_ext.llm.hub.messages import LARGEST_NOTE, Answer, Note, Report

_SECONDS_BETWEEN_NOTES, _SECONDS_TO_ANSWER, _SECONDS_TO_COMPLAIN = 0.2, 2, 20
_REPORTS_KEPT, _REPORTS_IN_A_NOTE = 10_000, 64


class Log(Protocol):
    """Where the logging instance writes. One that takes over opens the same record again."""

    def write(self, step: int, row: Mapping[str, float]) -> None: ...

    def last_step(self) -> int | None:
        """The last in this machine's record. The hub may know of later ones in another's."""

    def close(self) -> None: ...


class Metrics:
    """Sends one instance's metrics, and logs those of its env type whenever the hub asks it to.

    A thread does both, so `record` never waits for the hub or the log.
    """

    def __init__(
        self, address: str, run_key: str, env_type: str, instance: str, open_log: Callable[[], Log]
    ) -> None:
        self._note = Note(token=read_token(), run_key=run_key, env_type=env_type, instance=instance)
        self._address, self._open_log = address, open_log
        self._log: Log | None = None
        self._step = self._flushed = -1
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._unlogged: deque[Report] = deque(maxlen=_REPORTS_KEPT)
        self._deadline, self._wake = math.inf, threading.Event()
        self._thread = threading.Thread(target=self._converse, name="metrics", daemon=True)
        self._thread.start()

    @property
    def is_logging(self) -> bool:
        return self._log is not None

    def record(self, step: int, values: Mapping[str, float]) -> None:
        """A step's finite values are averaged, and sent at a later step, `flush` or `close`."""
        if step > self._step:
            self.flush()
            self._step = step
        if step == self._step > self._flushed:
            for name, value in values.items():
                if math.isfinite(value):
                    self._values[name].append(float(value))

    def flush(self) -> None:
        """Ends the present step. Whatever is recorded for it or an earlier one is then ignored."""
        if self._step > self._flushed:
            means = {name: statistics.mean(values) for name, values in self._values.items()}
            self._flushed = self._step
            self._values.clear()
            self._unlogged.append(msgspec.convert({"step": self._step, "values": means}, Report))
            self._wake.set()

    def close(self, seconds: float = 30) -> None:
        """Waits up to `seconds` until the steps are logged, or another instance will log them."""
        self.flush()
        self._deadline = time.monotonic() + seconds
        self._wake.set()
        self._thread.join()

    def _converse(self) -> None:
        # The log closes before the socket does, since that is the next instance's cue to open it.
        with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
            socket.linger, socket.sndhwm, socket.immediate = 0, 4, True
            socket.ipv6 = "[" in self._address
            socket.sndtimeo = int(_SECONDS_BETWEEN_NOTES * 1000)
            socket.connect(self._address)
            reported, heard, has_complained = -1, time.monotonic(), False
            while (now := time.monotonic()) < self._deadline:
                self._wake.clear()
                is_closing, unsent = self._deadline < math.inf, self._after(reported)
                self._note.reports = unsent[:_REPORTS_IN_A_NOTE]
                while len(self._note.reports) > 1 and len(self._encoded()) > LARGEST_NOTE:
                    self._note.reports.pop()
                self._note.is_leaving = is_closing and not unsent
                if (answer := self._ask(socket)) is None:
                    if is_closing and now - heard > _SECONDS_TO_ANSWER:
                        break
                    if now - heard > _SECONDS_TO_COMPLAIN and not has_complained:
                        notify(f"No metrics reach {self._address}, the hub's --metrics-port.")
                        has_complained = True
                    continue
                reported, heard = answer.reported, time.monotonic()
                self._obey(answer)
                if answer.may_leave and not self._after(reported):
                    break
                if not (answer.rows or unsent):
                    self._wake.wait(_SECONDS_BETWEEN_NOTES)
            if self._after(reported):
                notify(f"The hub did not take {self._note.instance}'s last metrics.")
            self._close_log()

    def _after(self, step: int) -> list[Report]:
        return [report for report in self._unlogged.copy() if report.step > step]

    def _encoded(self) -> bytes:
        return msgspec.msgpack.encode(self._note)

    def _ask(self, socket: zmq.Socket) -> Answer | None:
        with contextlib.suppress(zmq.Again, msgspec.DecodeError):
            while socket.poll(0):  # Answers that came too late are out of date.
                socket.recv()
            socket.send(self._encoded())
            deadline = time.monotonic() + _SECONDS_TO_ANSWER
            while socket.poll(int(max(0, deadline - time.monotonic()) * 1000)):
                if message := socket.recv():  # The hub probes the connection with empty ones.
                    return msgspec.msgpack.decode(message, type=Answer)
        return None

    def _obey(self, answer: Answer) -> None:
        with contextlib.suppress(IndexError):
            while self._unlogged[0].step <= answer.logged:
                self._unlogged.popleft()
        if not (answer.logs and self._note.can_log):
            self._close_log()
            return
        try:
            if self._log is None:
                self._log = self._open_log()
                last = self._log.last_step()
                self._note.logged = max(answer.logged, -1 if last is None else last)
            for step, row in answer.rows:
                if self._note.logged is not None and step > self._note.logged:
                    self._log.write(step, row)
                    self._note.logged = step
        except Exception as error:  # Rollouts must go on, and another instance may fare better.
            notify(f"{self._note.instance} leaves logging to other instances, because: {error}")
            self._note.can_log = False
            self._close_log()

    def _close_log(self) -> None:
        log, self._log, self._note.logged = self._log, None, None
        if log is not None:
            try:
                log.close()
            except Exception as error:
                notify(f"{self._note.instance} could not close its log: {error}")

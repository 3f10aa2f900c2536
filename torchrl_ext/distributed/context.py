"""Actor loops on threads, started, paused, resumed and joined together."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Any, Self

from torchrl_ext.errors import UsageError

_SECONDS_BETWEEN_CHECKS = 0.1

Loop = Generator[Any, None, Any]


@dataclass
class _Thread:
    loops: dict[int, Loop]
    stepping: tuple[int, float] | None = None
    """The loop that is taking a step, and since when. None before the start and while paused."""
    ended: bool = False


class Context:
    """Runs generators on threads. At each `yield` a loop can pause or end, and the next loop of
    its thread takes a turn. By default each loop has a thread to itself.

    An exception in one loop ends them all. It is raised by `running`, `pause` and `join`, as is
    a `TimeoutError` when a loop goes `timeout` seconds without yielding.
    """

    def __init__(
        self, loops: Iterable[Loop], threads: int | None = None, timeout: float = 120.0
    ) -> None:
        numbered = list(enumerate(loops))
        if not all(isinstance(loop, Generator) for _, loop in numbered):
            raise UsageError("Each loop must be a generator: call a function that yields.")
        if not timeout > 0 or (threads is not None and threads < 1):
            raise UsageError("threads and timeout must be positive.")
        count = min(threads or len(numbered), len(numbered))
        self.timeout = timeout
        self._threads = [_Thread(dict(numbered[first::count])) for first in range(count)]
        self._changed = threading.Condition()
        self._started = self._paused = self._stopping = False
        self._error: BaseException | None = None

    def start(self) -> None:
        if self._started:
            raise UsageError("A context starts only once.")
        self._started = True
        for thread in self._threads:
            threading.Thread(target=self._run, args=[thread], name="Context", daemon=True).start()

    def running(self) -> bool:
        """Whether any loop has yet to end. A learner that asks this hears of its actors' faults."""
        self._check()
        return self._started and not self._ended()

    def pause(self) -> None:
        """Returns once every loop waits at a `yield` or has ended."""
        with self._changed:
            self._paused = True
            self._wait(lambda: all(thread.stepping is None for thread in self._threads))

    def resume(self) -> None:
        with self._changed:
            self._paused = False
            self._changed.notify_all()

    def terminate(self) -> None:
        """Ask each loop to end at its next `yield`, where its `finally` and `with` blocks close."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def join(self) -> None:
        """Wait until the loops end, for as long as they keep yielding."""
        with self._changed:
            if not self._started or (self._paused and not self._stopping and self.running()):
                raise UsageError("The loops cannot end: start, resume or terminate them first.")
            self._wait(self._ended)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *rest: object) -> None:
        self.terminate()
        if kind is None:
            self.join()
            return
        with self._changed:  # The caller's error matters more, and Ctrl-C must not wait long.
            self._changed.wait_for(self._ended, 2)

    def _ended(self) -> bool:
        return all(thread.ended for thread in self._threads)

    def _wait(self, is_over: Callable[[], bool]) -> None:
        while not self._changed.wait_for(is_over, _SECONDS_BETWEEN_CHECKS):
            self._check()
        self._check()

    def _check(self) -> None:
        if self._error:
            raise self._error
        for thread in self._threads:
            if (step := thread.stepping) and time.monotonic() - step[1] > self.timeout:
                raise TimeoutError(f"Loop {step[0]} has not yielded for {self.timeout:g} s.")

    def _run(self, thread: _Thread) -> None:
        try:
            while thread.loops and not self._stopping:
                for index, loop in list(thread.loops.items()):
                    if self._may_step(thread, index) and next(loop, thread) is thread:
                        del thread.loops[index]
        except BaseException as error:
            self._fail(error, index)
        for index, loop in thread.loops.items():
            try:
                loop.close()
            except BaseException as error:
                self._fail(error, index)
        with self._changed:
            thread.stepping, thread.ended = None, True
            self._changed.notify_all()

    def _fail(self, error: BaseException, index: int) -> None:
        with self._changed:
            if self._error is None:
                error.add_note(f"Raised in loop {index}.")
                self._error = error
            self.terminate()

    def _may_step(self, thread: _Thread, index: int) -> bool:
        # Marked as busy before it looks, so `pause` cannot miss a step, and steps take no lock.
        thread.stepping = (index, time.monotonic())
        if self._paused:
            with self._changed:
                thread.stepping = None
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._stopping or not self._paused)
                thread.stepping = (index, time.monotonic())
        return not self._stopping

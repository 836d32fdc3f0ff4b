"""Turns signals and the time limit into a stop, and keeps long work in pieces that can hear one."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

import numpy as np

from fastfocus.errors import Interrupted, OutOfTime, Stopped, ignore_unraisable
from fastfocus.lanes import processes
from fastfocus.loop.online import LONGEST_CHUNK

CHUNK_SECONDS = 2.0
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


def _stop(number: int) -> Stopped:
    """By this signal, or with 0 by the time limit."""
    kind = {0: OutOfTime, int(signal.SIGINT): Interrupted}.get(number, Stopped)
    cause = signal.Signals(number).name if number else "--max-time"
    return kind(f"Stopped by {cause}. Run the same command again to resume.")


class Stopper:
    """A signal stops a job at once, unless it has work to save or other processes to agree with."""

    def __init__(self, seconds: float = float("inf"), alone: bool = True) -> None:
        self._deadline = time.monotonic() + seconds
        self._signal, self._waits = 0, not alone

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        first, self._signal = not self._signal, number
        if first and not self._waits:
            # Inside the garbage collector it would be lost, and is then left to the next check.
            ignore_unraisable(lambda error: isinstance(error, Stopped))
            raise _stop(number)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        except Exception:  # A stop that is raised inside a callback comes out as XLA's error.
            if self._signal and not self._waits:
                raise _stop(self._signal) from None
            raise
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if self._signal:  # It came after the last check, and the script should still end.
            raise _stop(self._signal)

    @contextlib.contextmanager
    def only_at_checks(self) -> Iterator[None]:
        """An error inside leaves it so, and is then not taken for a stop."""
        before, self._waits = self._waits, True
        yield
        self._waits = before

    def check(self, together: bool = True) -> None:
        """Raises Stopped if it is time to. Unless not `together`, every process must call it."""
        reason: float = self._signal or (0 if time.monotonic() > self._deadline else -1)
        if (reason := processes.maximum(reason) if together else reason) >= 0:
            raise _stop(int(reason))


def next_pace(pace: int, done: float, seconds: float) -> int:
    """How much to do at once so that it takes about CHUNK_SECONDS, after `done` took `seconds`."""
    return max(min(int(CHUNK_SECONDS * done / (seconds + 1e-6)), 10 * pace, LONGEST_CHUNK), 1)


def pieces(total: int, check: Callable[[], None]) -> Iterator[tuple[np.int32, np.int32]]:
    """The first and the count of each piece of some work, with a `check` every few seconds."""
    first, pace, unchecked = 0, 1, CHUNK_SECONDS
    while first < total:
        if unchecked >= CHUNK_SECONDS / 2:
            check()
            unchecked = 0
        count, began = min(pace, total - first), time.monotonic()
        yield np.int32(first), np.int32(count)
        seconds = processes.maximum(time.monotonic() - began)
        first, pace, unchecked = first + count, next_pace(pace, count, seconds), unchecked + seconds

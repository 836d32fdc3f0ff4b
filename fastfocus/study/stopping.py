"""Turns signals and the time limit into a stop at the next safe point."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator
from types import FrameType

from fastfocus.errors import Stopped
from fastfocus.loop.devices import largest

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


class Stopper:
    def __init__(self, seconds: float = float("inf")) -> None:
        self._deadline = time.monotonic() + seconds
        self._signal: int | None = None

    def _note(self, number: int, frame: FrameType | None) -> None:
        if number == self._signal == signal.SIGINT:
            raise KeyboardInterrupt  # A second Ctrl-C does not wait.
        self._signal = number

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        numbers = _SIGNALS if threading.current_thread() is threading.main_thread() else []
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def check(self, together: bool = True) -> None:
        """Raises Stopped if it is time to. Unless not `together`, every process must call it."""
        reasons = [float(self._signal or 0), float(time.monotonic() > self._deadline)]
        number, late = largest(*reasons) if together else reasons
        if number or late:
            cause = signal.Signals(int(number)).name if number else "--max-time"
            raise Stopped(f"Stopped by {cause}. Run the same command again to resume.")

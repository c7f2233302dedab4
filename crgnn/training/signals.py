"""Ctrl-C and SIGTERM, held back until a step has ended."""

import signal
import threading
from typing import Any


class DeferredSignals:
    """Notes the first signal, and raises it again when the block ends. A second one acts at once.

    Python hands signals to the main thread alone; in another this does nothing.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._handlers[number] = signal.signal(number, self._note)

    def __exit__(self, *_: object) -> None:
        self._put_back()
        number, self.received = self.received, None
        if number is not None:
            signal.raise_signal(number)

    def _note(self, number: int, _: object) -> None:
        self.received = number
        self._put_back()

    def _put_back(self) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

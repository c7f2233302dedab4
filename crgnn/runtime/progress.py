"""Progress of the phases that may last seconds, as lines in the log."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
_FIRST_LINE, _BETWEEN_LINES = 1, 5  # Seconds. A quick phase says nothing.

_log = logging.getLogger(__name__)


class Progress:
    def __init__(self, phase: str, total: float) -> None:
        self._phase, self._total, self._done = phase, total, 0.0
        self._due = time.monotonic() + _FIRST_LINE

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        if time.monotonic() >= self._due and self._done < self._total:
            _log.info("%s: %d%%", self._phase, 100 * self._done / self._total)
            self._due = time.monotonic() + _BETWEEN_LINES


@contextmanager
def lasting(phase: str) -> Iterator[None]:
    """For a phase whose length is not known, it tells the time so far."""
    start = time.monotonic()

    def report() -> None:
        _log.info("%s: %d s so far", phase, time.monotonic() - start)

    with repeating(report, _BETWEEN_LINES, first=2 * _FIRST_LINE):
        yield


@contextmanager
def repeating(
    call: Callable[[], None], seconds: float, first: float | None = None
) -> Iterator[None]:
    """In a thread, every so many seconds while the block runs."""
    ended = threading.Event()

    def repeat() -> None:
        pause = seconds if first is None else first
        while not ended.wait(pause):
            call()
            pause = seconds

    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def counting(phase: str, items: Collection[T]) -> Iterator[T]:
    progress = Progress(phase, len(items))
    for item in items:
        yield item
        progress.advance()

"""The one display of progress, for every phase that may last seconds."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, TypeVar

T = TypeVar("T")
_FIRST_LINE, _BETWEEN_LINES = 1, 5  # Seconds. A quick phase says nothing.
_VERBOSE_LINES = 10

_log = logging.getLogger(__name__)


class Progress:
    """A line in the log every few seconds.

    A `verbose` phase writes to standard error instead: after its first step and each tenth, or on
    a terminal as a bar, which lasts for a `with` block.
    """

    def __init__(self, phase: str, total: float, verbose: bool = False, done: float = 0) -> None:
        self._phase, self._total, self.done = phase, total, done
        self._verbose = verbose and sys.stderr is not None  # The process may begin with it closed.
        self._due = time.monotonic() + _FIRST_LINE
        self._bar: Any = None

    def __enter__(self) -> Self:
        if self._verbose and sys.stderr.isatty():
            from rich import console, progress

            text = progress.TextColumn("{task.description}", markup=False)
            columns = text, progress.BarColumn(), progress.TimeElapsedColumn()
            screen = console.Console(file=getattr(sys.stderr, "for_drawing", sys.stderr))
            self._bar = progress.Progress(*columns, console=screen, redirect_stdout=False)
            self._task = self._bar.add_task(self._phase)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, amount: float = 1, note: str = "") -> None:
        before, self.done = self.done, self.done + amount
        done, total = self.done, self._total
        if self._verbose:
            line = f"{self._phase} {done:,}/{total:,}" + f": {note}" * bool(note)
            tenth = max(1, total // _VERBOSE_LINES)
            if self._bar:
                self._bar.update(self._task, completed=done, total=total, description=line)
            elif not before or done // tenth > before // tenth:
                with suppress(OSError):  # Its reader may have left, as `head` does.
                    print(line, file=sys.stderr)
        elif time.monotonic() >= self._due and done < total:
            _log.info("%s: %d%%%s", self._phase, 100 * done / total, f", {note}" * bool(note))
            self._due = time.monotonic() + _BETWEEN_LINES


def counting(phase: str, items: Collection[T]) -> Iterator[T]:
    progress = Progress(phase, len(items))
    for item in items:
        yield item
        progress.advance()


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

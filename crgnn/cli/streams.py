"""Standard streams that escape control codes, and whose readers may leave, as `head` does."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

# A hub's download bar starts with a return, and moves up a line in a write of its own.
_CONTROL = re.compile(
    r"(?!\A\r|\A\x1b\[A\Z)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
)


@contextmanager
def outliving_readers() -> Iterator[Callable[[], None]]:
    """Gives a check that raises if the result had a reader and was lost, as on a full disk."""
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:  # Or an output file would get this number, and a library's messages.
            os.open(os.devnull, os.O_RDWR)
    is_help = "--help" in (sys.argv[1:] or ["--help"])  # That is drawn in colours.
    result: Any = _Stream(sys.stdout, escapes=not is_help)
    progress: Any = _Stream(sys.stderr)
    progress.for_drawing = _Stream(sys.stderr, escapes=False)
    with redirect_stdout(result), redirect_stderr(progress):
        yield result.check


class _Stream:
    """Drops all that follows a failed write. Python gives None for a stream that began closed."""

    def __init__(self, stream: TextIO | None, escapes: bool = True) -> None:
        self._escapes = escapes
        self._stream = stream or open(os.devnull, "w", errors="replace")  # noqa: SIM115
        self._error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def check(self) -> None:
        if self._error and not isinstance(self._error, BrokenPipeError):
            raise OSError(f"cannot write to standard output: {self._error.strerror}")

    def write(self, text: str) -> int:
        shown = _CONTROL.sub(lambda m: f"\\u{ord(m[0]):04x}", text) if self._escapes else text
        try:
            self._stream.write(shown)
            self._stream.flush()
        except OSError as error:
            self._error = self._error or error
            # Later writes go there, and so does what Python flushes as it exits.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)

    def flush(self) -> None:
        self.write("")

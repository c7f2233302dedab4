"""Standard streams whose readers may leave, as `head` does, without ending the run."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO


@contextmanager
def outliving_readers() -> Iterator[Callable[[], None]]:
    """Gives a check that raises if the result had a reader and was lost, as on a full disk."""
    for number in range(3):
        try:
            os.fstat(number)
        except OSError:  # Or an output file would get this number, and a library's messages.
            os.open(os.devnull, os.O_RDWR)
    result: Any = _Stream(sys.stdout)
    progress: Any = _Stream(sys.stderr)
    with redirect_stdout(result), redirect_stderr(progress):
        yield result.check


class _Stream:
    """Drops all that follows a failed write. Python gives None for a stream that began closed."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream or open(os.devnull, "w", errors="replace")  # noqa: SIM115
        self._error: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def check(self) -> None:
        if self._error and not isinstance(self._error, BrokenPipeError):
            raise OSError(f"cannot write to standard output: {self._error.strerror}")

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError as error:
            self._error = self._error or error
            # Later writes go there, and so does what Python flushes as it exits.
            with suppress(OSError), open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)

    def flush(self) -> None:
        self.write("")

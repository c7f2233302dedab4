"""Room for matrices that may be larger than memory."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import IO

import numpy as np

from crgnn.runtime.disks import writing

LARGEST_IN_MEMORY = 1 << 28  # Bytes.

_folder: ContextVar[Path | None] = ContextVar("folder", default=None)
_factor = ContextVar("factor", default=1)


@contextmanager
def kept_in(folder: Path | None) -> Iterator[None]:
    """The place of the files, unless TMPDIR is set. The system's default may itself be memory."""
    token = _folder.set(None if "TMPDIR" in os.environ else folder)
    try:
        yield
    finally:
        _folder.reset(token)


@contextmanager
def sparing_memory(times: int) -> Iterator[None]:
    """A matrix then counts as so many times its size."""
    token = _factor.set(times)
    try:
        yield
    finally:
        _factor.reset(token)


def is_large(size: int) -> bool:
    return size * _factor.get() > LARGEST_IN_MEMORY


def spacious(
    rows: int, columns: int, dtype: type = np.float32, *, of_columns: int | None = None
) -> np.ndarray:
    """An uninitialised matrix: in a file, if it or the one that it is part of is large."""
    large = is_large(np.dtype(dtype).itemsize * rows * (of_columns or columns))
    return in_a_file(rows, columns, dtype) if large else np.empty((rows, columns), dtype)


def in_a_file(rows: int, columns: int, dtype: type = np.float32) -> np.ndarray:
    """The file has no name, so it goes with the matrix, or with a killed process."""
    size, place = np.dtype(dtype).itemsize * rows * columns, _folder.get() or tempfile.gettempdir()
    what = f"a working file of {size / 1e9:,.2f} GB in {place}"
    with ExitStack() as stack:
        with writing(what, "set TMPDIR to another folder"):
            file = stack.enter_context(tempfile.TemporaryFile(dir=place))
            reserve(file, size)
        return np.memmap(file, dtype, "r+", shape=(rows, columns))


def reserve(file: IO[bytes], size: int) -> None:
    """A full disk must show now, where the system can tell: later it would be a bus error."""
    file.truncate(size)
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise

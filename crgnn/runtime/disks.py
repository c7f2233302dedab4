"""Where working files go, and what to say when the system refuses a write."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import psutil

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_ADVICE = dict.fromkeys(NO_ROOM, "free some space")
_ADVICE[errno.EFBIG] = "raise the limit on a file's size (ulimit -f)"


@contextmanager
def writing(what: object, otherwise: str = "write elsewhere") -> Iterator[None]:
    """An OSError keeps its class and number, and says what was being written and what helps."""
    try:
        yield
    except OSError as error:
        if "cannot write" in str(error):  # An inner block has named its own file.
            raise
        message = f"cannot write {what}: {error.strerror or error}"
        if error.errno is None:
            raise type(error)(message) from None
        advice = f"{_ADVICE[error.errno]}, or {otherwise}" if error.errno in _ADVICE else otherwise
        raise OSError(error.errno, f"{message}; {advice}") from None


def working_folder(preferred: Path | None) -> Path:
    """TMPDIR if it is set. Otherwise the system's folder comes last, since it may be memory."""
    usual, lasting = Path(tempfile.gettempdir()), Path("/var/tmp")
    if "TMPDIR" in os.environ:
        return usual
    if preferred and os.access(preferred, os.W_OK):
        return preferred
    return lasting if _is_memory(usual) and os.access(lasting, os.W_OK) else usual


def _is_memory(folder: Path) -> bool:
    kinds = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    around = (folder := folder.resolve()), *folder.parents
    return next(filter(None, map(kinds.get, around)), None) in ("tmpfs", "ramfs")


def reserve(file: IO[bytes], size: int) -> None:
    """A full disk must show now, where the system can tell: later it would be a bus error."""
    file.truncate(size)
    try:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EINVAL):
            raise

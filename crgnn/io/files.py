"""Writing a file whole or not at all, and keeping other runs off it."""

import hashlib
import io
import logging
import os
import secrets
import shutil
import stat
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import filelock

from crgnn.runtime.disks import NO_ROOM, writing

_log = logging.getLogger(__name__)
# By process, thread and file: a run may claim again what it holds.
_locks: WeakValueDictionary[tuple[int, int, Path], filelock.BaseFileLock] = WeakValueDictionary()


class InUse(OSError):
    """Another run has claimed the file."""


def check_writable(path: Path) -> None:
    """Raises now what `atomic_write` would raise after a long run."""
    with writing(path), suppress(FileNotFoundError, NotADirectoryError):
        if not stat.S_ISREG(path.stat().st_mode):
            raise OSError("it is a folder, a pipe or a device, not a file")
    folder = path.resolve().parent
    shown = folder if path.is_symlink() else path.parent
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {shown} does not exist")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {shown} is read-only")


def checksum_of(path: Path) -> int:
    """CRC-32."""
    checksum, room = 0, memoryview(bytearray(1 << 20))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(room):
            checksum = zlib.crc32(room[:count], checksum)
    return checksum


def check_outputs(paths: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Also that none would replace an input, or another of them."""
    taken = {path.resolve(): "an input" for path in inputs if path and path.exists()}
    for path in filter(None, paths):
        check_writable(path)
        if path.resolve() in taken:
            raise ValueError(f"cannot write {path}: it is also {taken[path.resolve()]}")
        taken[path.resolve()] = "another output"


@contextmanager
def claimed(*paths: Path | None, wait: bool = False) -> Iterator[None]:
    """Keeps other processes and threads from claiming these files, under any of their names.

    The system drops the locks of a killed process. Where it has none, the block runs unguarded.
    """
    with ExitStack() as claims:
        for path in filter(None, paths):
            claims.enter_context(_claimed(path, wait))
        yield


@contextmanager
def claimed_in_a_folder(path: Path) -> Iterator[None]:
    """Makes the folder first. A run that leaves nothing there takes away what it made."""
    with writing(path):
        made = [parent for parent in path.parents if not parent.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with claimed(path):
            yield
    finally:
        for parent in made:
            with suppress(OSError):
                parent.rmdir()


@contextmanager
def _claimed(path: Path, wait: bool) -> Iterator[None]:
    check_writable(path)
    target = path.resolve()
    lock_file = _beside(target, ".lock")
    # A soft lock would outlive a killed run. The mode lets another user take over its file.
    new = filelock.FileLock(lock_file, mode=0o666, thread_local=False, fallback_to_soft=False)
    lock = _locks.setdefault(_owner(target), new)
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        raise InUse(
            f"another run is writing {path}: wait for it to end, or name another place"
        ) from None
    except OSError as error:
        if error.errno in NO_ROOM:
            with writing(path):
                raise
        if lock is new:  # Or the outer claim has said so.
            _log.warning("cannot lock %s against other runs: %s", path, error.strerror or error)
    try:
        if lock.lock_counter == 1:
            with writing(path):  # A killed run's may hold gigabytes.
                _beside(target, ".partial").unlink(missing_ok=True)
        yield
    finally:
        if lock.lock_counter <= 1:
            with suppress(OSError):  # Before the release, or it might be the next run's.
                lock_file.unlink()
        lock.release()


def _owner(target: Path) -> tuple[int, int, Path]:
    return os.getpid(), threading.get_ident(), target


def _beside(target: Path, suffix: str) -> Path:
    # Not the name itself, which may be as long as names can be.
    digest = hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]
    return target.with_name(f".crgnn-{digest}{suffix}")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an error."""
    check_writable(path)
    target = path.resolve()
    # The next claim deletes the plain name, so a writer that holds none needs a name of its own.
    lock = _locks.get(_owner(target))
    own = "" if lock and lock.is_locked else f"-{secrets.token_hex(8)}"
    partial = _beside(target, f"{own}.partial")
    with writing(path):
        file = io.BufferedWriter(_Partial(partial, path))
    try:
        with writing(path), suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        yield file
        file.flush()
        with writing(path):
            os.fsync(file.fileno())
            file.close()
            partial.replace(target)
    finally:
        with suppress(OSError):  # It must not hide the error that ended the block.
            file.close()
        partial.unlink(missing_ok=True)


class _Partial(io.FileIO):
    """Its errors name the file that it will become. A block's other errors are not about that."""

    def __init__(self, partial: Path, path: Path) -> None:
        super().__init__(partial, "xb")
        self._path = path

    def write(self, content: Any) -> int:
        with writing(self._path):
            return super().write(content)

"""Writing a file whole or not at all, and keeping other runs off it."""

import hashlib
import os
import secrets
import shutil
import stat
import warnings
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import filelock

from crgnn.runtime.disks import NO_ROOM, writing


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
    """Also that none would change an input, or replace another of them."""
    inputs, taken = list(inputs), set[Path]()
    for path in filter(None, paths):
        check_apart(path, inputs)
        check_writable(path)
        if path.resolve() in taken:
            raise ValueError(f"cannot write {path}: it is also another output")
        taken.add(path.resolve())


def check_apart(output: Path, inputs: Iterable[Path | None]) -> None:
    """A file or a folder that is written must not be an input, hold one, or lie inside one."""
    own, around = _identity(output), _folders_around(output)
    for given in filter(None, inputs):
        if (other := _identity(given)) is None:
            continue
        if other == own:
            raise ValueError(f"cannot write {output}: it is also an input")
        if other in around:
            cause = f"it is inside the input folder {given}; name a place outside it"
            raise ValueError(f"cannot write {output}: {cause}")
        if output.is_dir() and own in _folders_around(given):
            raise ValueError(f"cannot write {output}: it holds the input {given}; name another")


def _identity(path: Path) -> tuple[int, int] | None:
    """Names may differ in letter case, or by a link or a mount, and mean one file."""
    with suppress(OSError):
        return (found := path.stat()).st_dev, found.st_ino
    return None


def _folders_around(path: Path) -> set[tuple[int, int] | None]:
    """Of a link, both those around it and those around its target."""
    places = os.path.realpath(path), os.path.join(os.path.realpath(path.parent), path.name)
    return {_identity(folder) for own in places for folder in Path(os.path.normpath(own)).parents}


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
    lock = _lock_of(target := path.resolve())
    try:
        lock.acquire(blocking=wait)
    except filelock.Timeout:
        advice = "wait for it to end, or name another place"
        raise InUse(f"another run is writing {path}: {advice}") from None
    except OSError as error:
        if error.errno in NO_ROOM:
            with writing(path):
                raise
        message = f"cannot lock {path} against other runs: {error.strerror or error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    try:
        if lock.lock_counter == 1:
            with writing(path):  # A killed run's may hold gigabytes.
                _beside(target, ".partial").unlink(missing_ok=True)
        yield
    finally:
        if lock.lock_counter <= 1:
            with suppress(OSError):  # Before the release, or it might be the next run's.
                os.unlink(lock.lock_file)
        lock.release()


def _lock_of(target: Path) -> filelock.BaseFileLock:
    """As a singleton, it lets a thread claim again what it holds."""
    # A soft lock would outlive a killed run. The mode lets another user take over its file.
    lock_file = _beside(target, ".lock")
    return filelock.FileLock(lock_file, mode=0o666, is_singleton=True, fallback_to_soft=False)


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
    own = "" if _lock_of(target).is_locked else f"-{secrets.token_hex(8)}"
    partial = _beside(target, f"{own}.partial")
    with writing(path):
        file = partial.open("xb")
        try:
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
            file.close()
            partial.replace(target)
        finally:
            with suppress(OSError):  # It must not hide the error that ended the block.
                file.close()
            partial.unlink(missing_ok=True)

"""Writing a file whole or not at all."""

import hashlib
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_writable(path: Path) -> None:
    """Raises now what `atomic_write` would raise after a long run."""
    folder = path.resolve().parent
    if path.exists() and not path.is_file():
        raise OSError(f"cannot write {path}: it is a folder or a device, not a file")
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {path.parent} is read-only")


def check_outputs(paths: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Also that none would replace an input, or another of them."""
    taken = {path.resolve(): "an input" for path in inputs if path and path.exists()}
    for path in filter(None, paths):
        check_writable(path)
        if path.resolve() in taken:
            raise ValueError(f"cannot write {path}: it is also {taken[path.resolve()]}")
        taken[path.resolve()] = "another output"


def remove_partial_files(path: Path) -> None:
    """Those that a process left when it was killed while it wrote this file."""
    target = path.resolve()
    for partial in target.parent.glob(f"{_partial_stem(target)}-*.partial"):
        partial.unlink(missing_ok=True)


def _partial_stem(target: Path) -> str:
    # Not the name itself, which may be as long as names can be.
    return f".crgnn-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:8]}"


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only if the block ends without an error."""
    check_writable(path)
    target = path.resolve()
    partial = target.with_name(f"{_partial_stem(target)}-{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)

"""The record of what vectors were made from: in a Parquet file, or in a file beside any other."""

import json
import logging
import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from crgnn.io.files import atomic_write, checksum_of
from crgnn.tables.file_bytes import format_of

KEY = "crgnn_record"
_FORMAT, _LONGEST_STEM = 1, 240
_START = f'{{"{KEY}": '.encode()

_log = logging.getLogger(__name__)


def id_file_of(path: Path) -> Path | None:
    return path.with_suffix(".ids.txt") if format_of(path) == ".npy" else None


def record_file_of(path: Path) -> Path | None:
    name = os.fsdecode(os.fsencode(path.name)[:_LONGEST_STEM])
    return None if format_of(path) == ".parquet" else path.with_name(f"{name}.record.json")


def files_of_vectors(path: Path) -> list[Path]:
    return [own for own in (path, id_file_of(path), record_file_of(path)) if own]


def check_may_replace(path: Path) -> None:
    """The user named only the vectors' own file, so the others must be crgnn's."""
    record, ids = record_file_of(path), id_file_of(path)
    text = record.read_bytes() if record and record.is_file() else _START
    foreign = None if text.startswith(_START) else record
    if ids and ids.is_file() and checksum_of(ids) not in _opened(text).get("files", ()):
        foreign = foreign if _is_a_pair(path, ids) else ids
    if foreign:
        raise ValueError(
            f"cannot write {path}: that would replace {foreign}, which crgnn did not write; move "
            "it, or name another output"
        )


def _is_a_pair(path: Path, ids: Path) -> bool:
    """Earlier releases wrote no record, but a line for each of the array's rows."""
    try:
        with ids.open("rb") as lines:
            return len(np.lib.format.open_memmap(path, mode="r")) == sum(1 for _ in lines)
    except (OSError, ValueError, TypeError, EOFError):
        return False


def sealed(origins: Any, checksums: list[int]) -> bytes:
    """With the checksums of the files that it belongs to, and its own."""
    fields = {KEY: _FORMAT, "files": checksums, "origins": origins}
    return json.dumps(fields | {"crc32": zlib.crc32(json.dumps(fields).encode())}).encode()


def _opened(text: bytes) -> dict[str, Any]:
    """Empty if it is damaged, or of another format."""
    try:
        checksum = (fields := json.loads(text)).pop("crc32")
        is_whole = checksum == zlib.crc32(json.dumps(fields).encode())
        return fields if is_whole and fields[KEY] == _FORMAT else {}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def origins_in(path: Path, text: bytes | None) -> Any:
    """As JSON, or None without a record that can be believed. `text` is a Parquet file's."""
    record, files = record_file_of(path), []
    if record and record.is_file():
        text, files = record.read_bytes(), files_of_vectors(path)[:-1]
    if text is None:
        return None
    if (fields := _opened(text)).get("files") != list(map(checksum_of, files)):
        cause = "the vectors have changed since it was written" if fields else "it is unreadable"
        _log.warning("ignored the record in %s: %s", record or path, cause)
        return None
    return fields.get("origins")


class _Summed:
    """A file that sums what it is given in another thread, while the system copies it."""

    def __init__(self, file: BinaryIO, thread: ThreadPoolExecutor) -> None:
        self._file, self._thread, self.flush, self.checksum = file, thread, file.flush, 0
        self._size = 0

    def write(self, data: Any) -> int:
        summing = self._thread.submit(zlib.crc32, data, self.checksum)
        count, self.checksum = self._file.write(data), summing.result()
        self._size += count
        if hasattr(os, "posix_fadvise"):  # The disk starts now, and not only at the final fsync.
            os.posix_fadvise(self._file.fileno(), self._size - count, count, os.POSIX_FADV_DONTNEED)
        return count


@contextmanager
def recorded(path: Path, origins: Any) -> Iterator[list[Any]]:
    """The vectors' file and any of their ids, to write to. None is replaced until all are full."""
    with ExitStack() as stack:
        paths = files_of_vectors(path)[::-1]  # So that an error names the vectors' own file.
        record, *files = (stack.enter_context(atomic_write(own)) for own in paths)
        thread = stack.enter_context(ThreadPoolExecutor(1, "crgnn-checksum"))
        yield (summed := [_Summed(file, thread) for file in files[::-1]])
        record.write(sealed(origins, [own.checksum for own in summed]))
        for file in (record, *files):
            file.flush()

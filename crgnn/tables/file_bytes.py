"""A file's bytes, whole or in stretches of whole rows."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from crgnn.runtime.memory import require_memory

GZIP = b"\x1f\x8b"
LONGEST_ROW = 1 << 24  # Bytes. Arrow parses blocks of this size.
_CHUNK_BYTES, _FIRST_LINES = 1 << 26, 200
_SURELY_FITS, _HIGHEST_RATIO = 1 << 27, 300  # Tables pack 3 to 30 times, and gzip up to 1,000.
_MEMORY_PER_BYTE = 6  # The text, its cells with their offsets, and a trimmed copy of them.
# Up to a quote that opens a cell and is not closed. One as in 5" disk opens nothing.
_OPENING = rb"(?:(?<![^,;|\t\x01\n\xbf])|(?<=[,;|\t] ))"
_CLOSED: Any = re.compile(rb'(?:[^"]++|%b"(?:[^"]++|"")*+"|(?!%b)")*+' % (_OPENING, _OPENING))


class Stretch(NamedTuple):
    data: bytes
    lines_before: int = 0
    done: float = 1  # The share of the file that has then been read.


def check_is_file(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder: name the file in it")
    if not path.exists():
        raise FileNotFoundError(f"there is no file {path}")
    if not path.is_file():
        raise OSError(f"{path} is a pipe or a device: save it as a file first")


def check_fit_together(files: list[Path]) -> None:
    for path in files:
        check_is_file(path)
    size = sum(path.stat().st_size for path in files)
    require_memory(f"reading {len(files):,} files, from {files[0]}", _MEMORY_PER_BYTE * size)


def read_bytes(path: Path, budget: int | None = None) -> bytes:
    """Unpacked if it is gzipped, and refused as soon as it is too large to work on."""
    check_is_file(path)
    require_memory(f"reading {path}", _MEMORY_PER_BYTE * path.stat().st_size, budget=budget)
    data = path.read_bytes()
    if not data.startswith(GZIP):
        return data
    unpacked = io.BytesIO()
    with unpacking(path), gzip.open(packed := io.BytesIO(data)) as file:
        while unpacked.write(file.read(_CHUNK_BYTES)):
            _check_ratio(path, unpacked.tell(), packed.tell())
            require_memory(f"reading {path}", _MEMORY_PER_BYTE * unpacked.tell(), budget=budget)
    return unpacked.getvalue()


def stretches(path: Path, size: int | None, quoted: bool = True) -> Iterator[Stretch]:
    """Of about `size` bytes, or else one. The first has the lines that show the file's layout."""
    if size is None:
        yield Stretch(read_bytes(path))
        return
    check_is_file(path)
    length, lines, done = path.stat().st_size, 0, 0.0
    with path.open("rb") as raw, unpacking(path):
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(GZIP) else raw
        while done < 1:
            top = b""
            for _ in range(0 if lines else _FIRST_LINES):
                top += file.readline(max(LONGEST_ROW - len(top), 0))
            data = _whole_rows(file, top + file.read(max(size - len(top), 0)), quoted)
            done = min(raw.tell(), length - 1) / length if file.peek(1) else 1
            _check_ratio(path, file.tell(), raw.tell())
            if done < 1 and not data.endswith(b"\n"):
                raise ValueError(
                    f"{path} has {LONGEST_ROW >> 20} MB without a line feed: save it with one at "
                    "the end of each row"
                )
            yield Stretch(data, lines, done)
            lines += data.count(b"\n")


def _check_ratio(path: Path, unpacked: int, packed: int) -> None:
    if unpacked > max(_SURELY_FITS, _HIGHEST_RATIO * packed):
        size = unpacked / packed * path.stat().st_size
        raise ValueError(
            f"{path} unpacks to over {_HIGHEST_RATIO} times its size, which would be "
            f"{size / 1e9:,.1f} GB: unpack it first if that is meant"
        )


def ends_in_quotes(data: bytes) -> bool:
    return bool(_CLOSED.match(data).end() < len(data))


def _whole_rows(file: Any, start: bytes, quoted: bool) -> bytes:
    """Reads on to the end of a row, outside quotes."""
    data, settled = bytearray(start + file.readline(LONGEST_ROW)), 0
    while quoted and b'"' in data and len(data) < len(start) + LONGEST_ROW:
        settled = _CLOSED.match(data, settled).end()
        longer = (len(data) - settled) // 2  # So that a long cell is not searched for each line.
        if settled == len(data) or not (more := file.read(longer) + file.readline(LONGEST_ROW)):
            break
        data += more
    return bytes(data)


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is cut off or damaged ({error})") from None


def format_of(path: Path) -> str:
    """The suffix in lower case, under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix

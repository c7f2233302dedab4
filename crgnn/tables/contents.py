"""A file's bytes."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crgnn.runtime.memory import require_memory

GZIP = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 26
_MEMORY_PER_BYTE = 6  # The text, its cells with their offsets, and a trimmed copy of them.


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


def read_bytes(path: Path) -> bytes:
    """Unpacked if it is gzipped, and refused as soon as it is too large to work on."""
    check_is_file(path)
    require_memory(f"reading {path}", _MEMORY_PER_BYTE * path.stat().st_size)
    data = path.read_bytes()
    if not data.startswith(GZIP):
        return data
    unpacked = io.BytesIO()
    with unpacking(path), gzip.open(io.BytesIO(data)) as file:
        while unpacked.write(file.read(_CHUNK_BYTES)):
            require_memory(f"reading {path}", _MEMORY_PER_BYTE * unpacked.tell())
    return unpacked.getvalue()


@contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path} is cut off or damaged ({error})") from None


def format_of(path: Path) -> str:
    """The suffix in lower case, under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix

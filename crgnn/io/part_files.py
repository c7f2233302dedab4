"""One table of vectors as a folder of Parquet files, of which each worker writes one."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from crgnn.io.files import atomic_write, checksum_of, claimed_in_a_folder
from crgnn.tables.file_bytes import format_of
from crgnn.wording import listed

COMPLETE = "_SUCCESS"  # As Spark names it. Readers of Parquet skip such names.
_PART = re.compile(r"part-\d{5}-of-\d{5}\.parquet")


def part_name(rank: int, count: int) -> str:
    return f"part-{rank:05d}-of-{count:05d}.parquet"


@contextmanager
def claimed_part(folder: Path, rank: int, count: int) -> Iterator[None]:
    """Raises now what writing it would raise after a long run."""
    if format_of(folder) != ".parquet":
        raise ValueError(
            f"cannot write {folder}: several workers on a prepared graph each write a part of a "
            "Parquet folder, so end its name in .parquet"
        )
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"cannot write parts into {folder}: it is a file")
    if others := [path.name for path in folder.glob("[!._]*") if not _is_a_part(path)]:
        raise ValueError(f"cannot write parts into {folder}: it holds {listed(sorted(others))}")
    with claimed_in_a_folder(folder / part_name(rank, count)):
        yield


def _is_a_part(path: Path) -> bool:
    """Other tools give their parts such names too, but not these columns."""
    from pyarrow.parquet import read_schema

    try:
        with path.open("rb") as file:
            return bool(_PART.fullmatch(path.name)) and {"id", "z0"} <= {*read_schema(file).names}
    except (OSError, ValueError):
        return False


def clear(folder: Path) -> None:
    """The mark goes first, so that a mixture of two runs' parts never has one."""
    for path in [folder / COMPLETE, *(p for p in folder.iterdir() if _PART.fullmatch(p.name))]:
        path.unlink(missing_ok=True)


def mark_complete(folder: Path, checksums: list[int]) -> None:
    """Workers that share the folder all write the same."""
    parts = {part_name(rank, len(checksums)): own for rank, own in enumerate(checksums)}
    with atomic_write(folder / COMPLETE) as file:
        file.write(json.dumps({"crc32": parts}, indent=1).encode())


def parts_in(folder: Path) -> list[Path]:
    """Once they are seen to be those of one finished run."""
    if not (folder / COMPLETE).is_file():
        raise ValueError(f"it has no {COMPLETE}, so its run has not finished")
    try:
        wanted = dict(json.loads((folder / COMPLETE).read_bytes())["crc32"])
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"its {COMPLETE} is not one that crgnn wrote") from None
    found = sorted(path for path in folder.iterdir() if _PART.fullmatch(path.name))
    if lacking := sorted(wanted.keys() - {path.name for path in found}):
        raise ValueError(f"it lacks {listed(lacking)}: copy each worker's part into it")
    if others := [path.name for path in found if wanted.get(path.name) != checksum_of(path)]:
        raise ValueError(f"{listed(others)}: damaged, or of another run than {COMPLETE}")
    return found

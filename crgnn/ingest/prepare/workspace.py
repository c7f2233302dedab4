"""The memory, the working files and the database of one preparation."""

import glob
import itertools
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
import torch

from crgnn.runtime import memory
from crgnn.runtime.progress import Progress, repeating
from crgnn.runtime.run import Run
from crgnn.wording import option

SMALLEST_MEMORY, _MEMORY_TO_FIT = 500 * 10**6, 4 * 10**9
_OF_THE_PROGRAM = 300 * 10**6  # Python and its libraries.
_UNITS = {"k": 1, "m": 2, "g": 3, "t": 4}
_CHUNKS_IN_MEMORY, _LARGEST_CHUNK = 64, 1 << 25  # Parsing makes a chunk many times as large.
_DATABASE_SHARE = 0.55  # DuckDB goes somewhat past its limit, and its results need room too.
_BYTES_A_NODE, _BYTES_A_THREAD, _BYTES_A_RESULT_ROW = 24, 1 << 27, 32


def bytes_in(size: str | int) -> int:
    """Of a size such as 2GB or 1.5 GiB."""
    found = re.fullmatch(r"(\d+(?:[.,]\d+)?)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not found:
        raise ValueError(f"{option('memory', size)}: give a size such as 2GB or 800MB")
    unit = (1024 if found[3] else 1000) ** _UNITS.get(found[2], 0)
    if (number := int(float(found[1].replace(",", ".")) * unit)) < SMALLEST_MEMORY:
        raise ValueError(f"{option('memory', size)}: give at least {SMALLEST_MEMORY // 10**6}MB")
    return number


class Workspace:
    def __init__(self, folder: Path, most_memory: int | None) -> None:
        self.folder, self._numbers = folder, itertools.count()
        # This decides on how many rows a column is fitted, so free memory has no say in it.
        self.room_to_fit = (most_memory or _MEMORY_TO_FIT) - _OF_THE_PROGRAM
        most_memory = most_memory or max(memory.available_bytes() // 2, SMALLEST_MEMORY)
        self.room = min(most_memory - _OF_THE_PROGRAM, memory.available_bytes())
        self.run = Run(scratch=folder, budget=self.room)
        self.chunk_bytes = min(self.room // _CHUNKS_IN_MEMORY, _LARGEST_CHUNK)

    def new_file(self, name: str) -> Path:
        return self.folder / f"{next(self._numbers)}-{name}"

    def staged(self, name: str, tables: Iterable[pa.Table]) -> Path:
        """A Parquet file, from at least one table."""
        first, path = next(tables := iter(tables)), self.new_file(f"{name}.parquet")
        with parquet_writer(path, first.schema, compression="none") as writer:
            for table in itertools.chain([first], tables):
                writer.write_table(table)
        return path

    def require_room_for_nodes(self, count: int) -> None:
        advice = f"raise {option('memory')}"
        self.run.require_memory(f"preparing {count:,} nodes", count * _BYTES_A_NODE, advice)

    def require_disk(self, size: float) -> None:
        if size > (free := shutil.disk_usage(self.folder).free):
            raise OSError(
                f"preparing {self.folder.parent} needs about {size / 1e9:,.2f} GB of disk, and "
                f"{free / 1e9:,.2f} GB is free: free some space, or write elsewhere"
            )

    @contextmanager
    def database(self) -> Iterator["Database"]:
        """A new one for each step, so that the others have its memory."""
        duckdb = import_duckdb()
        pa.default_memory_pool().release_unused()
        limit = int(_DATABASE_SHARE * self.room)
        settings = {
            "memory_limit": f"{limit}B",
            "threads": max(1, min(torch.get_num_threads(), limit // _BYTES_A_THREAD)),
            "temp_directory": str(self.new_file("spilled")),
            "preserve_insertion_order": False,
            "autoinstall_known_extensions": False,
        }
        try:
            with duckdb.connect(config=settings) as connection:
                connection.execute("SET enable_progress_bar_print = false")
                connection.execute("SET enable_progress_bar = true")
                yield Database(connection, self)
        except (duckdb.Error, RuntimeError, OSError) as error:
            cause = str(error).partition("\n")[0]
            if "interrupted" in cause.lower():
                raise KeyboardInterrupt from None
            is_full = re.search("max_temp_directory_size|No space left|quota exceeded", str(error))
            if is_full or isinstance(error, duckdb.IOException):
                advice = "; free some space" * bool(is_full)
                raise OSError(f"cannot write {self.folder.parent}: {cause}{advice}") from None
            if "Out of Memory" in cause:
                raise MemoryError(f"out of memory: raise {option('memory')} ({cause})") from None
            raise


def import_duckdb() -> Any:
    try:
        import duckdb
    except ImportError:
        raise ValueError("preparing a graph needs DuckDB: install crgnn[prepare]") from None
    return duckdb


def parquet_writer(path: Path, schema: pa.Schema, compression: str) -> Any:
    options = {"use_dictionary": False, "write_statistics": False}
    return pyarrow.parquet.ParquetWriter(path, schema, compression=compression, **options)


class Database:
    """No cell or name of the user's goes into a query: only the paths of working files do."""

    def __init__(self, connection: Any, workspace: Workspace) -> None:
        self._connection, self._workspace = connection, workspace

    def run(self, phase: str, query: str) -> list[tuple[Any, ...]]:
        with self._showing(phase):
            return list(self._connection.execute(query).fetchall())

    def write(self, phase: str, query: str) -> Path:
        """To a Parquet file."""
        path = self._workspace.new_file("result.parquet")
        self.run(
            phase, f"COPY ({query}) TO {_text(path)} (FORMAT parquet, COMPRESSION uncompressed)"
        )
        return path

    def batches(self, phase: str, query: str) -> Iterator[pa.RecordBatch]:
        rows = max(self._workspace.chunk_bytes // _BYTES_A_RESULT_ROW, 1)
        with self._showing(phase):
            yield from self._connection.sql(query).to_arrow_reader(rows)

    def _showing(self, phase: str) -> Any:
        progress, shown = Progress(phase, 100), 0.0

        def report() -> None:
            nonlocal shown
            progress.advance(gained := max(self._connection.query_progress() - shown, 0))
            shown += gained

        return repeating(report, seconds=0.5)


def rows_of(path: Path) -> str:
    """In a query. Each row has its place in its file as file_row_number."""
    file = _text(glob.escape(str(path)))
    return f"read_parquet({file}, file_row_number = true, hive_partitioning = false)"


def count_rows(path: Path) -> int:
    return int(pyarrow.parquet.read_metadata(path).num_rows)


def _text(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"

"""Embeddings and results as files, keyed by the nodes' own ids."""

from __future__ import annotations

import gzip
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crgnn.io.files import atomic_write, check_outputs, claimed
from crgnn.runtime.progress import counting
from crgnn.tables.contents import format_of
from crgnn.tables.ids import as_text
from crgnn.tables.table import TEXT
from crgnn.wording import counted, quoted

if TYPE_CHECKING:  # It imports torch, which `crgnn similar` does without.
    from crgnn.graph import NodeTypes

SEPARATORS = {".csv": ",", ".tsv": "\t"}
WORD2VEC = (".txt", ".vec", ".w2v", ".emb")
TABLE_FORMATS = (*SEPARATORS, ".parquet")
EMBEDDING_FORMATS = (*TABLE_FORMATS, ".npy", *WORD2VEC)
_CELLS_A_BATCH, _ROWS_IN_CACHE, _CELLS_AN_ID = 1 << 22, 64, 32
# What a spreadsheet would run. -5, +4412 and @alice call nothing, and stay as typed. Apostrophes
# count too, so that no two ids become one.
FORMULA = r"^'*\s*(=|[-+@].*[(|!=*/^&]|[-+@].+\+)"


class Rows(Protocol):
    """A matrix, or something that makes its rows as they are asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass
class SomeRows:
    matrix: Rows
    chosen: np.ndarray  # In rising order.

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.chosen), self.matrix.shape[1]

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        chosen = self.chosen[rows]
        first, last = chosen[[0, -1]] if len(chosen) else (0, -1)
        return self.matrix[first : last + 1][chosen - first]


def check_format(path: Path, formats: tuple[str, ...]) -> None:
    if format_of(path) not in formats:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(formats)}")
    if path.suffix.lower() == ".gz" and format_of(path) in (".npy", ".parquet"):
        raise ValueError(f"cannot write {path}: only text is gzipped")


def id_file_of(path: Path) -> Path | None:
    return path.with_suffix(".ids.txt") if format_of(path) == ".npy" else None


def check_ids(path: Path, ids: np.ndarray | pa.Array, types: NodeTypes | None = None) -> None:
    """Raises, before training, if the format cannot hold one of the ids."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu" and not (types and types.several):
        return
    text = as_text(ids) if types is None else types.qualified(as_text(ids), ":")
    # Arrow's come from a prepared graph, whose ids are distinct.
    if isinstance(ids, np.ndarray) and len(text.unique()) < len(text):
        raise ValueError(f"cannot write {path}: two nodes have ids that read alike as text")
    if format_of(path) in (".npy", *WORD2VEC):
        breaks = r"[\r\n]" if id_file_of(path) else r"[\s\pZ\v\x1c-\x1f\x85]|^$"
        if (at := pc.index(pc.match_substring_regex(text, breaks), True).as_py()) >= 0:
            raise ValueError(
                f"cannot write {path}: its format has no way to hold the space in the id "
                f"{quoted(text[at].as_py())}; write .csv or .parquet"
            )


def check_embeddings_file(path: Path, ids: np.ndarray, types: NodeTypes | None) -> None:
    check_format(path, EMBEDDING_FORMATS)
    check_outputs([path, id_file_of(path)], inputs=[])
    check_ids(path, ids, types)


def key_columns(ids: np.ndarray, types: NodeTypes | None) -> dict[str, np.ndarray]:
    return {"type": types.of_nodes, "id": ids} if types and types.several else {"id": ids}


def write_embeddings(
    path: Path, ids: np.ndarray | pa.Array, z: Rows, types: NodeTypes | None = None
) -> None:
    """A format with room for one key has type:id, and the file beside a .npy a tab between them."""
    if types and types.several and format_of(path) not in TABLE_FORMATS:
        keys = types.qualified(as_text(ids), "\t" if id_file_of(path) else ":")
        ids, types = keys, None
    with claimed(path, id_file_of(path)):
        _write_embeddings(path, key_columns(ids, types), z)


def _write_embeddings(path: Path, keys: dict[str, np.ndarray], z: Rows) -> None:
    count, width = z.shape
    names = [*keys, *(f"z{at}" for at in range(width))]
    room = 1 if format_of(path) in (".npy", ".parquet") else 4  # As text, a value is longer.
    slices = counting(f"writing {path}", list(_slices(count, room * len(names))))
    blocks = (([k[rows] for k in keys.values()], z[rows]) for rows in slices)
    if id_file := id_file_of(path):
        with atomic_write(id_file) as id_lines, atomic_write(path) as file:
            for rows in _slices(count, _CELLS_AN_ID):
                id_lines.write("".join(f"{node}\n" for node in keys["id"][rows].tolist()).encode())
            id_lines.flush()  # A full disk must show before either file is replaced.
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, width)}
            np.lib.format.write_array_header_1_0(file, header)
            for _, block in blocks:
                file.write(np.ascontiguousarray(block, "<f4").data)
    elif format_of(path) == ".parquet":
        batches = (_batch(names, [*own, *_transposed(block)]) for own, block in blocks)
        _write_parquet(path, batches, list(keys))
    else:
        _write_lines(path, names, z.shape, blocks)


def _transposed(block: np.ndarray) -> np.ndarray:
    """A few rows at a time, which stay in the cache while their columns are read."""
    columns = np.empty(block.shape[::-1], block.dtype)
    for start in range(0, len(block), _ROWS_IN_CACHE):
        columns[:, start : start + _ROWS_IN_CACHE] = block[start : start + _ROWS_IN_CACHE].T
    return columns


def _write_lines(
    path: Path,
    names: list[str],
    shape: tuple[int, ...],
    blocks: Iterator[tuple[list[np.ndarray], np.ndarray]],
) -> None:
    from crgnn.ops.decimals import decimal_rows  # It imports torch.

    is_table, separator = format_of(path) in SEPARATORS, SEPARATORS.get(format_of(path), " ")
    with _Escaping(path) as escaping, _text_file(path) as text:
        text.write(separator.join(map(str, names if is_table else shape)).encode())
        for keys, block in blocks:
            cells = list(map(_to_arrow, keys))
            cells = escaping.quoted(cells) if is_table else cells
            joined = pc.binary_join_element_wise(
                *(column.cast(TEXT) for column in cells), pa.scalar(separator, TEXT)
            )
            starts = (b"\n" + key for key in joined.cast(pa.large_binary()).to_pylist())
            rows = decimal_rows(block, separator)
            text.write(b"".join(chain.from_iterable(zip(starts, rows, strict=True))))
        text.write(b"\n")


def write_table(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """A masked value is an empty cell."""
    names, count = list(columns), len(next(iter(columns.values())))
    parts = ([values[rows] for values in columns.values()] for rows in _slices(count, len(names)))
    batches = (_batch(names, part) for part in parts)
    if format_of(path) == ".parquet":
        _write_parquet(path, batches, names)
        return
    separator = SEPARATORS[format_of(path)]
    with _Escaping(path) as escaping, _text_file(path) as text:
        text.write(f"{separator.join(names)}\n".encode())
        for batch in batches:
            quoting = "needed" if _needs_quotes(batch.columns) else "none"
            style = pyarrow.csv.WriteOptions(
                include_header=False, delimiter=separator, quoting_style=quoting
            )
            pyarrow.csv.write_csv(pa.record_batch(escaping.safe(batch.columns), names), text, style)


def _write_parquet(path: Path, batches: Iterator[pa.RecordBatch], packed: list[str]) -> None:
    """Only the `packed` columns get compression and statistics, which do nothing for vectors."""
    import pyarrow.parquet

    first = next(batches)
    options = {"compression": dict.fromkeys(packed, "snappy"), "write_statistics": packed}
    with (
        atomic_write(path) as file,
        pyarrow.parquet.ParquetWriter(
            file, first.schema, use_dictionary=False, **options
        ) as writer,
    ):
        for batch in chain([first], batches):
            writer.write_batch(batch)


def _needs_quotes(columns: list[pa.Array]) -> bool:
    texts = (cells for cells in columns if cells.type == TEXT)
    return any(pc.any(pc.match_substring_regex(cells, '[",\t\r\n]')).as_py() for cells in texts)


class _Escaping:
    """Keeps a spreadsheet from running text cells, and tells of those when its block ends."""

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if self._count and error is None:
            warnings.warn(
                f"{self._path}: put a ' before {counted(self._count, 'cell')} that a spreadsheet "
                "would run as a formula; .parquet keeps them as typed",
                RuntimeWarning,
                stacklevel=3,
            )

    def safe(self, columns: list[pa.Array]) -> list[pa.Array]:
        def escaped(cells: pa.Array) -> pa.Array:
            self._count += pc.sum(pc.match_substring_regex(cells, FORMULA)).as_py() or 0
            return pc.replace_substring_regex(cells, FORMULA, r"'\0", max_replacements=1)

        return [escaped(cells) if cells.type == TEXT else cells for cells in columns]

    def quoted(self, columns: list[pa.Array]) -> list[pa.Array]:
        """As Arrow's writer does, it quotes all text if any needs it."""
        if not _needs_quotes(columns := self.safe(columns)):
            return columns
        mark, nothing = pa.scalar('"', TEXT), pa.scalar("", TEXT)
        return [
            pc.binary_join_element_wise(mark, pc.replace_substring(cells, '"', '""'), mark, nothing)
            if cells.type == TEXT
            else cells
            for cells in columns
        ]


@contextmanager
def _text_file(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with atomic_write(path) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
            yield packed


def _slices(rows: int, columns: int) -> Iterator[slice]:
    """At least one, so that a table without rows still has its columns."""
    step = max(1, _CELLS_A_BATCH // columns)
    return (slice(start, start + step) for start in range(0, max(rows, 1), step))


def _batch(names: list[str], columns: list[np.ndarray]) -> pa.RecordBatch:
    return pa.record_batch(list(map(_to_arrow, columns)), names)


def _to_arrow(values: np.ndarray | pa.Array) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if values.dtype.kind in "biuf":
        return pa.array(values)
    return pa.array([None if value is np.ma.masked else str(value) for value in values], TEXT)

"""Embeddings and results as files, keyed by the nodes' own ids."""

from __future__ import annotations

import gzip
import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.io import vector_records
from crgnn.io.files import atomic_write, check_outputs, claimed
from crgnn.io.vector_records import files_of_vectors, id_file_of
from crgnn.runtime.progress import counting
from crgnn.tables.file_bytes import format_of
from crgnn.tables.ids import as_text
from crgnn.tables.numbers import may_contain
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
_NEEDS_QUOTES = '[",\t\r\n]'
_SPECIAL_SIGNS = [sign.encode() for sign in '=-+@",\t\r\n']  # Either pattern needs one.
_Columns = Mapping[str, np.ndarray]
_Chunk = tuple[list[pa.Array], np.ndarray]  # Some rows' cells, and their vectors.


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
    check_outputs(files_of_vectors(path), inputs=[])
    vector_records.check_may_replace(path)
    check_ids(path, ids, types)


def key_columns(ids: np.ndarray, types: NodeTypes | None) -> dict[str, np.ndarray]:
    return {"type": types.of_nodes, "id": ids} if types and types.several else {"id": ids}


def write_embeddings(
    path: Path,
    ids: np.ndarray | pa.Array,
    z: Rows,
    types: NodeTypes | None = None,
    origins: Any = None,
) -> None:
    """A format with room for one key has type:id, and the file beside a .npy a tab between them."""
    if types and types.several and format_of(path) not in TABLE_FORMATS:
        ids, types = types.qualified(as_text(ids), "\t" if id_file_of(path) else ":"), None
    with claimed(*files_of_vectors(path)):
        if format_of(path) == ".parquet":
            return _write_parquet(path, key_columns(ids, types), z, origins)
        vector_records.check_may_replace(path)
        with vector_records.recorded(path, origins) as (file, *id_file):
            if id_file:
                _write_array(path, file, id_file[0], ids, z)
            else:
                _write_text(path, file, key_columns(ids, types), z)


def _write_array(path: Path, file: Any, id_file: Any, ids: np.ndarray | pa.Array, z: Rows) -> None:
    for rows in _slices(len(ids), _CELLS_AN_ID):
        id_file.write("".join(f"{node}\n" for node in ids[rows].tolist()).encode())
    header = {"descr": "<f4", "fortran_order": False, "shape": tuple(z.shape)}
    np.lib.format.write_array_header_1_0(file, header)
    for rows in counting(f"writing {path}", _slices(*z.shape)):
        file.write(np.ascontiguousarray(z[rows], "<f4").data)


def write_table(path: Path, columns: _Columns) -> None:
    """A masked value is an empty cell."""
    z = np.empty((len(next(iter(columns.values()))), 0))
    if format_of(path) == ".parquet":
        return _write_parquet(path, columns, z, None)
    with atomic_write(path) as file:
        _write_text(path, file, columns, z)


def _in_chunks(path: Path, columns: _Columns, z: Rows) -> tuple[list[str], Iterator[_Chunk]]:
    """The columns of z follow the others."""
    names = [*columns, *(f"z{at}" for at in range(z.shape[1]))]
    cells = len(names) * (1 if format_of(path) == ".parquet" else 4)  # As text, a value is longer.
    return names, (
        ([_to_arrow(own[rows]) for own in columns.values()], z[rows])
        for rows in counting(f"writing {path}", _slices(z.shape[0], cells))
    )


def _write_parquet(path: Path, columns: _Columns, z: Rows, origins: Any) -> None:
    """Only the `columns` get compression and statistics, which do nothing for vectors."""
    from pyarrow.parquet import ParquetWriter

    names, chunks = _in_chunks(path, columns, z)
    batches = (pa.record_batch([*cells, *_columns_of(own)], names) for cells, own in chunks)
    first, options = next(batches), {"use_dictionary": False, "write_page_checksum": True}
    packing = {"compression": dict.fromkeys(columns, "snappy"), "write_statistics": [*columns]}
    with atomic_write(path) as file, ParquetWriter(file, first.schema, **options, **packing) as out:
        for batch in chain([first], batches):
            out.write_batch(batch)
        if origins:  # Not in the schema, which a tool that changes the vectors would copy.
            out.add_key_value_metadata({vector_records.KEY: vector_records.sealed(origins, [])})


def _columns_of(z: np.ndarray) -> np.ndarray:
    """Transposed a few rows at a time, which stay in the cache while their columns are read."""
    columns = np.empty(z.shape[::-1], z.dtype)
    for start in range(0, len(z), _ROWS_IN_CACHE):
        columns[:, start : start + _ROWS_IN_CACHE] = z[start : start + _ROWS_IN_CACHE].T
    return columns


def _write_text(path: Path, file: Any, columns: _Columns, z: Rows) -> None:
    separator, escaped = SEPARATORS.get(format_of(path), " "), 0
    names, chunks = _in_chunks(path, columns, z)
    names[: len(columns)] = [_escaped(pa.array([name], TEXT))[0][0].as_py() for name in columns]
    header = z.shape if format_of(path) in WORD2VEC else names
    is_packed = path.suffix.lower() == ".gz"
    with gzip.GzipFile("", "wb", 1, file, mtime=0) if is_packed else nullcontext(file) as out:
        out.write(separator.join(map(str, header)).encode() + b"\n")
        for cells, own in chunks:
            if format_of(path) in SEPARATORS:
                pairs = list(map(_escaped, cells))
                cells, escaped = [c for c, _ in pairs], escaped + sum(n for _, n in pairs)
            out.write(_lines([c.cast(TEXT).fill_null("") for c in cells], own, separator))
    if escaped:
        warnings.warn(
            f"{path}: put a ' before {counted(escaped, 'cell')} that a spreadsheet would run as a "
            "formula; .parquet keeps them as typed",
            RuntimeWarning,
            stacklevel=3,
        )


def _lines(columns: list[pa.Array], z: np.ndarray, separator: str) -> bytes:
    joined = pc.binary_join_element_wise(*columns, pa.scalar(separator, TEXT))
    if not z.shape[1]:
        lines = pa.concat_arrays([joined, pa.array([""], TEXT)])
        whole = pa.LargeListArray.from_arrays([0, len(lines)], lines)
        return bytes(pc.binary_join(whole, pa.scalar("\n", TEXT))[0].as_buffer())
    from crgnn.ops.decimals import decimal_rows  # It imports torch.

    cells = joined.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
    return b"".join(chain.from_iterable(zip(cells, decimal_rows(z, separator), repeat(b"\n"))))


def _escaped(cells: pa.Array) -> tuple[pa.Array, int]:
    """As CSV needs them, and how many a spreadsheet would have run."""
    if cells.type != TEXT or not may_contain(cells, *_SPECIAL_SIGNS):
        return cells, 0
    if formulas := pc.sum(pc.match_substring_regex(cells, FORMULA)).as_py() or 0:
        cells = pc.replace_substring_regex(cells, FORMULA, r"'\0", max_replacements=1)
    if pc.any(pc.match_substring_regex(cells, _NEEDS_QUOTES)).as_py():
        mark, nothing = pa.scalar('"', TEXT), pa.scalar("", TEXT)
        doubled = pc.replace_substring(cells, '"', '""')
        cells = pc.binary_join_element_wise(mark, doubled, mark, nothing)
    return cells, formulas


def _slices(rows: int, columns: int) -> list[slice]:
    """At least one, so that a table without rows still has its columns."""
    step = max(1, _CELLS_A_BATCH // columns)
    return [slice(start, start + step) for start in range(0, max(rows, 1), step)]


def _to_arrow(values: np.ndarray | pa.Array) -> pa.Array:
    if isinstance(values, pa.Array):
        return values
    if values.dtype.kind in "biuf":
        return pa.array(values)
    if values.dtype == object:
        with suppress(pa.ArrowException):  # Unless some are no text.
            return pa.array(values, TEXT)
    return pa.array([None if value is np.ma.masked else str(value) for value in values], TEXT)

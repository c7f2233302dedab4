"""Embeddings and results as files, keyed by the nodes' own ids."""

import gzip
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from crgnn._wording import counted, quoted
from crgnn.io.files import atomic_write
from crgnn.io.ids import as_text
from crgnn.tables.contents import format_of
from crgnn.tables.table import TEXT

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_WORD2VEC = (".txt", ".vec", ".w2v", ".emb")
TABLE_FORMATS = (*_SEPARATORS, ".parquet")
EMBEDDING_FORMATS = (*TABLE_FORMATS, ".npy", *_WORD2VEC)
_CELLS_A_BATCH = 1 << 22
# What a spreadsheet would run. -5, +4412 and @alice call nothing, and stay as typed. Apostrophes
# count too, so that no two ids become one.
_FORMULA = r"^'*\s*(=|[-+@].*[(|!=*/^&]|[-+@].+\+)"


def check_format(path: Path, formats: tuple[str, ...]) -> None:
    if format_of(path) not in formats:
        raise ValueError(f"cannot write {path}: its name must end in one of {', '.join(formats)}")
    if path.suffix.lower() == ".gz" and format_of(path) in (".npy", ".parquet"):
        raise ValueError(f"cannot write {path}: only text is gzipped")


def id_file_of(path: Path) -> Path | None:
    return path.with_suffix(".ids.txt") if format_of(path) == ".npy" else None


def check_ids(path: Path, ids: np.ndarray) -> None:
    """Raises, before training, if the format cannot hold one of the ids."""
    if ids.dtype.kind in "iu":
        return
    text = as_text(ids)
    if len(text.unique()) < len(text):
        raise ValueError(f"cannot write {path}: two nodes have ids that read alike as text")
    if format_of(path) in (".npy", *_WORD2VEC):
        breaks = re.compile(r"[\r\n]" if id_file_of(path) else r"\s|^$")
        if (bad := next(filter(breaks.search, map(str, ids)), None)) is not None:
            raise ValueError(
                f"cannot write {path}: its format has no way to hold the space in the id "
                f"{quoted(bad)}; write .csv or .parquet"
            )


def write_embeddings(path: Path, ids: np.ndarray, z: np.ndarray) -> None:
    columns = {"id": ids, **{f"z{at}": z[:, at] for at in range(z.shape[1])}}
    if id_file := id_file_of(path):
        with atomic_write(id_file) as id_lines, atomic_write(path) as file:
            id_lines.write("".join(f"{node}\n" for node in ids).encode())
            id_lines.flush()  # A full disk must show before either file is replaced.
            np.save(file, z)
    elif format_of(path) in _WORD2VEC:
        with _text_file(path) as text:
            text.write(f"{len(z)} {z.shape[1]}\n".encode())
            for batch in _batches(columns):
                cells = [column.cast(TEXT) for column in batch.columns]
                lines = pc.binary_join_element_wise(*cells, pa.scalar(" ", TEXT))
                text.write("".join(f"{line}\n" for line in lines.to_pylist()).encode())
    else:
        write_table(path, columns)


def write_table(path: Path, columns: Mapping[str, np.ndarray]) -> None:
    """A masked value is an empty cell."""
    if format_of(path) == ".parquet":
        schema = next(_batches(columns)).schema
        with (
            atomic_write(path) as file,
            pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False) as writer,
        ):
            for batch in _batches(columns):
                writer.write_batch(batch)
        return
    separator, escaped = _SEPARATORS[format_of(path)], 0
    with _text_file(path) as text:
        text.write(f"{separator.join(columns)}\n".encode())
        for batch in _batches(columns):
            needs_quotes = False
            for at, cells in enumerate(batch.columns):
                if cells.type == TEXT:
                    escaped += pc.sum(pc.match_substring_regex(cells, _FORMULA)).as_py() or 0
                    needs_quotes |= bool(
                        pc.any(pc.match_substring_regex(cells, '[",\t\r\n]')).as_py()
                    )
                    safe = pc.replace_substring_regex(cells, _FORMULA, r"'\0", max_replacements=1)
                    batch = batch.set_column(at, batch.schema.names[at], safe)
            quoting = "needed" if needs_quotes else "none"
            style = pyarrow.csv.WriteOptions(
                include_header=False, delimiter=separator, quoting_style=quoting
            )
            pyarrow.csv.write_csv(batch, text, style)
    if escaped:
        warnings.warn(
            f"{path}: put a ' before {counted(escaped, 'cell')} that a spreadsheet would run as a "
            "formula; .parquet keeps them as typed",
            RuntimeWarning,
            stacklevel=2,
        )


@contextmanager
def _text_file(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    with atomic_write(path) as file:
        if path.suffix.lower() != ".gz":
            yield file
            return
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
            yield packed


def _batches(columns: Mapping[str, np.ndarray]) -> Iterator[pa.RecordBatch]:
    """At least one, so that a table without rows still has its columns."""
    rows, step = len(next(iter(columns.values()))), max(1, _CELLS_A_BATCH // len(columns))
    for start in range(0, max(rows, 1), step):
        parts = {name: values[start : start + step] for name, values in columns.items()}
        yield pa.record_batch({name: _to_arrow(values) for name, values in parts.items()})


def _to_arrow(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "biuf":
        return pa.array(values)
    return pa.array([None if value is np.ma.masked else str(value) for value in values], TEXT)

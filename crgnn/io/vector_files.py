"""Reading the files of vectors that `outputs` writes. This must not import torch."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from crgnn.io.outputs import EMBEDDING_FORMATS, FORMULA, SEPARATORS, WORD2VEC, id_file_of
from crgnn.io.part_files import parts_in
from crgnn.runtime.memory import require_memory
from crgnn.tables.contents import check_is_file, format_of, read_bytes
from crgnn.tables.ids import as_text, canonical
from crgnn.tables.table import TEXT
from crgnn.wording import counted, listed, quoted

_BLOCK_BYTES = 1 << 23
_LONGEST_HEADER = 1 << 22


class VectorFile(NamedTuple):
    """The contents of a file of vectors.

    Attributes:
        ids: Each row's id, as an Arrow array of text.
        types: Each row's type, likewise, or None. Word2vec text has none: its keys, such as
            `film:7`, are its ids.
        values: The N × dim float32 matrix. That of a `.npy` file is mapped, not read.
    """

    ids: pa.Array
    types: pa.Array | None
    values: np.ndarray

    def rows_for(self, ids: np.ndarray, types: np.ndarray | None) -> np.ndarray:
        """The vectors of a graph's nodes, in the graph's order.

        Args:
            ids: The nodes' ids, which are compared as text.
            types: The name of each node's type, or None for a graph of one type.

        Returns:
            A new float32 matrix with a row for each id.

        Raises:
            ValueError: If the file lacks a node, or if an id names several of its rows.
        """
        wanted = as_text(np.asarray(ids))
        if types is None:
            rows = _places(wanted, self.ids, "the graph has no types to tell them apart")
        elif self.types is not None:
            rows = _places(_joined(as_text(types), wanted), _joined(self.types, self.ids))
        else:
            rows = _places(_joined(as_text(types), wanted, ":"), self.ids)
            if (rows < 0).all():  # The file is of one type, or of two sides that share no id.
                if len(wanted.unique()) < len(wanted):
                    raise ValueError(
                        "the vectors have no types, but the graph has an id in several types: "
                        "embed it again with its types"
                    )
                rows = _places(wanted, self.ids)
        if len(lacking := np.flatnonzero(rows < 0)):
            kind = "" if types is None else f" of the type {quoted(types[lacking[0]])}"
            raise ValueError(
                f"the vectors lack {len(lacking):,} of the graph's {counted(len(rows), 'node')}, "
                f"such as {quoted(wanted[lacking[0]].as_py())}{kind}"
            )
        require_memory("gathering the vectors", 4 * len(rows) * self.values.shape[1])
        return np.ascontiguousarray(self.values[rows])


def read_vectors(path: str | os.PathLike[str]) -> VectorFile:
    """Reads a file that `crgnn embed` wrote.

    Args:
        path: A .csv, .tsv or .parquet table, a .npy file with its id file beside it, or word2vec
            text. Text may be gzipped, and Parquet may be a folder of several workers' parts.

    Returns:
        The ids as they were typed, their types, and the vectors.

    Raises:
        ValueError: If the file is damaged, or holds anything but ids and finite numbers.
    """
    path = Path(path)
    if format_of(path) not in EMBEDDING_FORMATS:
        formats = ", ".join(EMBEDDING_FORMATS)
        raise ValueError(f"cannot read vectors from {path}: its name must end in one of {formats}")
    if not (path.is_dir() and format_of(path) == ".parquet"):
        check_is_file(path)
    try:
        if id_file := id_file_of(path):
            found = _read_array(path, id_file)
        elif format_of(path) in WORD2VEC:
            found = _read_word2vec(path)
        else:
            found = _read_text(path) if format_of(path) in SEPARATORS else _read_parquet(path)
        _check_values(found)
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowNotImplementedError, ValueError, EOFError, OSError) as error:
        # Arrow quotes the whole of a bad row.
        reason = "".join(filter(str.isprintable, str(error)[:200]))
        raise ValueError(f"cannot read vectors from {path}: {reason}") from None
    return found


def _read_array(path: Path, id_file: Path) -> VectorFile:
    if not id_file.exists():
        raise FileNotFoundError(f"there is no file {id_file}, which has the ids of {path}")
    values = np.lib.format.open_memmap(path, mode="r")
    if values.ndim != 2 or values.dtype.kind not in "fiu":
        raise ValueError(f"it holds {values.dtype} of shape {values.shape}, not rows of numbers")
    lines, types = _lines(read_bytes(id_file).decode("utf-8-sig").replace("\r\n", "\n")), None
    if len(lines) != len(values):
        ids = counted(len(lines), "id")
        raise ValueError(f"it has {len(values):,} rows, but {id_file} has {ids}")
    if pc.all(pc.match_substring(lines, "\t")).as_py():
        types, lines = split_keys(lines, "\t")
    return VectorFile(lines, types, np.asarray(values, np.float32))


def _lines(text: str) -> pa.Array:
    """From buffers, since `pa.array` would spend a quarter of a second importing pandas."""
    data = text.removesuffix("\n").encode()
    buffers = [None, pa.py_buffer(np.array([0, len(data)], np.int64)), pa.py_buffer(data)]
    return pc.split_pattern(pa.Array.from_buffers(TEXT, 1 if text else 0, buffers), "\n").flatten()


def split_keys(keys: pa.Array, separator: str) -> tuple[pa.Array, pa.Array]:
    """The types and the ids of keys that all have the separator between them."""
    parts = pc.extract_regex(keys, f"(?s)^(?P<type>.*?){separator}(?P<id>.*)")
    return parts.field("type"), parts.field("id")


def _read_word2vec(path: Path) -> VectorFile:
    head = _first_line(path)
    if len(head.split()) != 2 or not all(word.isdecimal() for word in head.split()):
        raise ValueError("word2vec text starts with the numbers of rows and of columns")
    count, width = map(int, head.split())
    if width > _LONGEST_HEADER:
        raise ValueError(f"its first line promises {width:,} columns")
    names = ["id", *(f"z{at}" for at in range(width))]
    table = _parse(path, names, 1, delimiter=" ", quote_char=False)
    if len(table) != count:
        raise ValueError(f"its first line promises {count:,} rows, and it has {len(table):,}")
    return VectorFile(table["id"].combine_chunks(), None, _matrix(table.columns[1:]))


def _read_text(path: Path) -> VectorFile:
    separator = SEPARATORS[format_of(path)]
    names = [name.strip(' "') for name in _first_line(path).split(separator)]
    keys = _count_keys(names)
    table = _parse(path, names, keys, delimiter=separator, newlines_in_values=True)
    *types, ids = (_as_typed(cells.combine_chunks()) for cells in table.columns[:keys])
    return VectorFile(ids, types[0] if types else None, _matrix(table.columns[keys:]))


def _read_parquet(path: Path) -> VectorFile:
    parts = parts_in(path) if path.is_dir() else [path]
    sizes = (pyarrow.parquet.read_metadata(part) for part in parts)
    require_memory(f"reading {path}", sum(8 * own.num_rows * own.num_columns for own in sizes))
    tables = []
    for part in parts:
        with pyarrow.parquet.ParquetFile(part, memory_map=True) as file:
            keys = _count_keys(file.schema_arrow.names)
            tables.append(file.read())
    table = pa.concat_tables(tables)
    *types, ids = (cells.cast(TEXT).combine_chunks() for cells in table.columns[:keys])
    if any(cells.null_count for cells in (*types, ids)):
        raise ValueError("a row has no id or no type")
    return VectorFile(ids, types[0] if types else None, _matrix(table.columns[keys:]))


def _count_keys(names: list[str]) -> int:
    keys = 2 if names[:2] == ["type", "id"] else 1
    if names[keys - 1 :] != ["id", *(f"z{at}" for at in range(max(1, len(names) - keys)))]:
        raise ValueError(
            f"its columns are {listed(names)}, where embed writes id, z0, z1, ... or type, id, "
            "z0, z1, ..."
        )
    return keys


def _opened(path: Path) -> pa.NativeFile:
    return pa.input_stream(str(path), "gzip" if path.suffix.lower() == ".gz" else None)


def _first_line(path: Path) -> str:
    with _opened(path) as file:
        start = b""
        while b"\n" not in start and len(start) < _LONGEST_HEADER and (more := file.read(1 << 16)):
            start += more
    if not start:
        raise ValueError("it is empty")
    return start.partition(b"\n")[0].decode("utf-8-sig", "replace").strip()


def _parse(path: Path, names: list[str], keys: int, **style: object) -> pa.Table:
    """The lines after the first. The types are given, so that no id is read as a number."""
    require_memory(f"reading {path}", path.stat().st_size)
    kinds = {name: TEXT if at < keys else pa.float32() for at, name in enumerate(names)}
    with _opened(path) as file:
        return pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=_BLOCK_BYTES),
            pyarrow.csv.ParseOptions(**style),
            pyarrow.csv.ConvertOptions(column_types=kinds, null_values=[]),
        )


def _as_typed(cells: pa.Array) -> pa.Array:
    """Without the apostrophe that kept a spreadsheet from running a cell."""
    return pc.replace_substring_regex(cells, f"^'({FORMULA.removeprefix('^')})", r"\1")


def _matrix(columns: list[pa.ChunkedArray]) -> np.ndarray:
    """Stored by column, as Arrow has it."""
    values = np.empty((len(columns), len(columns[0]) if columns else 0), np.float32)
    for row, cells in zip(values, columns, strict=True):
        if cells.null_count:
            raise ValueError("a value is missing")
        if len(row):
            np.concatenate([np.from_dlpack(c) for c in cells.cast(pa.float32()).chunks], out=row)
    return values.T


def _check_values(found: VectorFile) -> None:
    if not found.values.size:
        raise ValueError("it has no vectors")
    with np.errstate(all="ignore"):  # A product reads the matrix without making another.
        sums = found.values @ np.full(found.values.shape[1], 1e-6, np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(sums))):
        raise ValueError(f"the vector of {quoted(found.ids[int(bad[0])].as_py())} is not finite")


def _joined(types: pa.Array, ids: pa.Array, separator: str = "\t") -> pa.Array:
    return pc.binary_join_element_wise(types, ids, pa.scalar(separator, TEXT))


def _places(wanted: pa.Array, keys: pa.Array, why: str = "each node needs one") -> np.ndarray:
    """Each wanted key's row, or −1."""
    wanted, keys = canonical(wanted), canonical(keys)
    counts = keys.filter(pc.is_in(keys, wanted)).value_counts()
    if len(twice := counts.field("values").filter(pc.greater(counts.field("counts"), 1))):
        raise ValueError(f"the vectors have several rows for {quoted(twice[0].as_py())}, and {why}")
    return pc.index_in(wanted, keys).fill_null(-1).to_numpy()

"""Reading the files of vectors that `outputs` writes. This must not import torch."""

import io
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from crgnn.io.outputs import EMBEDDING_FORMATS, FORMULA, SEPARATORS, WORD2VEC
from crgnn.io.part_files import parts_in
from crgnn.io.vector_records import KEY, id_file_of
from crgnn.runtime.memory import require_memory
from crgnn.tables.file_bytes import check_is_file, format_of, read_bytes
from crgnn.tables.ids import as_text, canonical
from crgnn.tables.table import TEXT
from crgnn.wording import counted, listed, quoted

_BLOCK_BYTES, _LONGEST_HEADER = 1 << 23, 1 << 22
_KEY = KEY.encode()


class VectorFile(NamedTuple):
    ids: pa.Array
    types: pa.Array | None  # Word2vec text has none: its keys, such as film:7, are its ids.
    values: np.ndarray  # N × dim, float32. Those of a .npy file are mapped, not read.
    record: bytes | None = None  # A Parquet file's.

    def places(self, ids: np.ndarray, types: np.ndarray | None) -> np.ndarray:
        """The row of each of a graph's nodes, or −1. `types` names each node's type."""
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
        return rows

    def rows_for(self, ids: np.ndarray, types: np.ndarray | None, needed: Any = True) -> np.ndarray:
        """The vectors of a graph's nodes, in its order.

        A node outside the mask `needed` may be missing, and then gets zeros.
        """
        rows = self.places(ids, types)
        if len(lacking := np.flatnonzero((rows < 0) & needed)):
            kind = "" if types is None else f" of the type {quoted(types[lacking[0]])}"
            raise ValueError(
                f"the vectors lack {len(lacking):,} of the graph's {counted(len(rows), 'node')}, "
                f"such as {quoted(ids[lacking[0]])}{kind}"
            )
        require_memory("gathering the vectors", 4 * len(rows) * self.values.shape[1])
        z = np.ascontiguousarray(self.values[rows])
        z[rows < 0] = 0
        return z


def read_vectors(path: str | os.PathLike[str], typed: bool = False) -> VectorFile:
    """Reads a file, or a folder of Parquet parts, that `crgnn embed` wrote.

    A colon in a word2vec key may be the id's own, so it ends a type only if `typed` says so.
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
        else:
            table = _read_parquet(path) if format_of(path) == ".parquet" else _read_text(path)
            keys = _count_keys(table.column_names)
            *types, ids = (cells.cast(TEXT).combine_chunks() for cells in table.columns[:keys])
            values, record = _matrix(table.columns[keys:]), (table.schema.metadata or {}).get(_KEY)
            found = VectorFile(ids, types[0] if types else None, values, record)
        _check_values(found)
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowNotImplementedError, ValueError, EOFError, OSError) as error:
        # Arrow quotes the whole of a bad row.
        reason = "".join(filter(str.isprintable, str(error)[:200]))
        raise ValueError(f"cannot read vectors from {path}: {reason}") from None
    return _split_keys(found, ":") if typed and format_of(path) in WORD2VEC else found


def _read_array(path: Path, id_file: Path) -> VectorFile:
    if not id_file.exists():
        raise FileNotFoundError(f"there is no file {id_file}, which has the ids of {path}")
    values = np.lib.format.open_memmap(path, mode="r")
    if values.ndim != 2 or values.dtype.kind not in "fiu":
        raise ValueError(f"it holds {values.dtype} of shape {values.shape}, not rows of numbers")
    text = read_bytes(id_file).decode("utf-8-sig").replace("\r\n", "\n").removesuffix("\n")
    lines = pc.split_pattern(pa.array([text], TEXT), "\n").flatten()
    if len(lines) != len(values):
        ids = counted(len(lines), "id")
        raise ValueError(f"it has {len(values):,} rows, but {id_file} has {ids}")
    return _split_keys(VectorFile(lines, None, np.asarray(values, np.float32)), "\t")


def _split_keys(file: VectorFile, separator: str) -> VectorFile:
    """Into types and ids, if every key has the separator."""
    if not pc.all(pc.match_substring(file.ids, separator)).as_py():
        return file
    parts = pc.extract_regex(file.ids, f"(?s)^(?P<type>.*?){separator}(?P<id>.*)")
    return VectorFile(parts.field("id"), parts.field("type"), file.values)


def _read_text(path: Path) -> pa.Table:
    require_memory(f"reading {path}", path.stat().st_size)
    unpacked = read_bytes(path) if path.suffix.lower() == ".gz" else None
    source = pa.OSFile(os.fspath(path)) if unpacked is None else pa.BufferReader(unpacked)
    with path.open("rb") if unpacked is None else io.BytesIO(unpacked) as file:
        if not (head := file.readline(_LONGEST_HEADER).decode("utf-8-sig", "replace").strip()):
            raise ValueError("it is empty")
    if separator := SEPARATORS.get(format_of(path)):
        names = [name.strip(' "') for name in head.split(separator)]
        keys, escape = _count_keys(names), f"^'({FORMULA[1:]})"  # As `outputs` escapes a formula.
        table = _parse(source, names, delimiter=separator, newlines_in_values=True)
        typed = [pc.replace_substring_regex(cells, escape, r"\1") for cells in table.columns[:keys]]
        return pa.Table.from_arrays([*typed, *table.columns[keys:]], names)
    if not (shape := re.fullmatch(r"(\d+)\s+(\d{1,6})", head)):
        raise ValueError("word2vec text starts with the numbers of rows and of columns")
    count, width = map(int, shape.groups())
    names = ["id", *(f"z{at}" for at in range(width))]
    if len(table := _parse(source, names, delimiter=" ", quote_char=False)) != count:
        raise ValueError(f"its first line promises {count:,} rows, and it has {len(table):,}")
    return table


def _parse(source: pa.NativeFile, names: list[str], **style: object) -> pa.Table:
    """The lines after the first. The types are given, so that no id is read as a number."""
    kinds = {name: pa.float32() if name.startswith("z") else TEXT for name in names}
    return pyarrow.csv.read_csv(
        source,
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=1, block_size=_BLOCK_BYTES),
        pyarrow.csv.ParseOptions(**style),
        pyarrow.csv.ConvertOptions(column_types=kinds, null_values=[]),
    )


def _read_parquet(path: Path) -> pa.Table:
    """Arrow gets open files, since it would take a name such as z-10:30.parquet for a URI."""
    from pyarrow.parquet import ParquetFile

    parts = [
        ParquetFile(pa.memory_map(os.fspath(part)), page_checksum_verification=True)
        for part in (parts_in(path) if path.is_dir() else [path])
    ]
    about = [part.metadata for part in parts]
    require_memory(f"reading {path}", sum(8 * own.num_rows * own.num_columns for own in about))
    table = pa.concat_tables(part.read() for part in parts)
    if any(cells.null_count for cells in table.columns):
        raise ValueError("an id, a type or a value is missing")
    return table.replace_schema_metadata(about[0].metadata)


def _count_keys(names: list[str]) -> int:
    keys = 2 if names[:2] == ["type", "id"] else 1
    if names[keys - 1 :] != ["id", *(f"z{at}" for at in range(max(1, len(names) - keys)))]:
        raise ValueError(
            f"its columns are {listed(names)}, where embed writes id, z0, z1, ... or type, id, "
            "z0, z1, ..."
        )
    return keys


def _matrix(columns: list[pa.ChunkedArray]) -> np.ndarray:
    """Stored by column, as Arrow has it."""
    values = np.empty((len(columns), len(columns[0])), np.float32)
    for row, cells in zip(values, columns, strict=True):
        row[:] = cells.cast(pa.float32()).to_numpy()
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

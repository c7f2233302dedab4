"""Tables from text, Parquet or JSON files, or from a data frame."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet

from crgnn.optional import is_instance
from crgnn.runtime.memory import require_memory
from crgnn.tables.contents import read_bytes
from crgnn.tables.lists import element_name
from crgnn.tables.names import is_id_name
from crgnn.tables.table import TEXT, Table
from crgnn.tables.text import read_text_table

PARQUET = b"PAR1"
JSON = (".json", ".jsonl", ".ndjson")
_JSON_BLOCK_BYTES = 1 << 24
_MEMORY_PER_CELL = 24
_NOT_TABLES = {
    "a workbook: save the sheet as CSV UTF-8": (".xlsx", ".xlsm", ".xls", ".ods"),
    "an archive: unpack it first": (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z"),
    "not a table: read it with NetworkX, and pass that graph to crgnn.load": (".dot", ".net"),
    "XML: if it is GraphML or GEXF, give that as its format": (".xml",),
    "in a format that is not read: export it as Parquet or CSV": (".avro", ".orc"),
    "a whole graph, not a table or a part of one": (".graphml", ".gml", ".gexf"),
    "an array, not a table of ids": (".npy", ".npz", ".mat", ".mtx"),
}  # fmt: skip

NamedCells = list[tuple[str, Any]]


def is_frame(source: Any) -> bool:
    return is_instance(source, "pandas", "DataFrame")


def table_of_frame(frame: Any, role: str, *, keyed: bool) -> Table:
    """In a `keyed` table, whose rows are nodes, a data frame's index is the first column."""
    return table_of(f"the {role} frame", *_frame_cells(frame, keyed))


def read_table(
    path: Path, suffix: str, notes: list[str], *, keyed: bool, separator: str | None
) -> Table:
    """An empty file gives a table with no columns."""
    check_is_a_table(path, suffix)
    data = read_bytes(path)
    if not data or data.isspace():
        return Table(str(path), [])
    if (data.startswith(PARQUET) and data.endswith(PARQUET)) or suffix == ".parquet":
        return table_of(str(path), *_parquet_cells(path, data, keyed))
    if suffix in JSON:
        return table_of(str(path), (keyed and _cells_by_id(data)) or json_cells(path, data))
    return read_text_table(path, data, separator, notes, partial(read_bytes, path))


def check_is_a_table(path: Path, suffix: str) -> None:
    for what, suffixes in _NOT_TABLES.items():
        if suffix in suffixes:
            raise ValueError(f"{path} is {what}")


def table_of(source: str, named_cells: NamedCells, index_levels: int = 0) -> Table:
    """From Arrow arrays or anything that converts to one. Vectors become a column an element."""
    header, columns = list[str](), list[pa.ChunkedArray]()
    for name, values in named_cells:
        cells = to_arrow(values)
        parts = _elements(cells)
        header += [element_name(name, at) for at in range(len(parts))] or [name.strip()]
        columns += parts or [plain(cells)]
    return Table(source, columns, header, index_levels=index_levels)


def _frame_cells(frame: Any, keyed: bool) -> tuple[NamedCells, int]:
    levels = range(frame.index.nlevels) if keyed or frame.index.nlevels > 1 else ()
    index = [frame.index.get_level_values(level) for level in levels]
    leading = [("" if level.name is None else str(level.name), level) for level in index]
    return leading + [(str(name), values) for name, values in frame.items()], len(leading)


def _parquet_cells(path: Path, data: bytes, keyed: bool) -> tuple[NamedCells, int]:
    with reading_parquet(path):
        file = pyarrow.parquet.ParquetFile(pa.BufferReader(data))
        cell_count = file.metadata.num_rows * file.metadata.num_columns
        require_memory(f"reading {path}", _MEMORY_PER_CELL * cell_count)
        table = file.read()
    return cells_of_parquet(table, keyed, 0, len(table))


@contextmanager
def reading_parquet(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is cut off, damaged or not Parquet ({error})") from None


def cells_of_parquet(
    table: pa.Table, keyed: bool, first: int, total: int
) -> tuple[NamedCells, int]:
    """The table starts at the row `first` of a file with `total` rows."""
    cells = list(zip(table.column_names, table.columns, strict=True))
    # pandas saves its index last, or as a range in the metadata.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    leading: NamedCells = [(name, values) for name, values in cells if name in index]
    for level in index:
        if isinstance(level, dict):
            numbers = range(level["start"], level["stop"], level["step"])
            own = numbers[first : first + len(table)]
            leading += [(str(level["name"] or ""), own)] * (len(numbers) == total)
    rest = [(name, values) for name, values in cells if name not in index]
    return (leading + rest, len(leading)) if keyed or len(leading) > 1 else (rest, 0)


def json_cells(path: Path, data: bytes) -> NamedCells:
    """From a record on each line, or from one list of records."""
    try:
        if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
            return _cells_of_records(path, data, lambda: json.loads(data))
        try:
            reading = pyarrow.json.ReadOptions(block_size=_JSON_BLOCK_BYTES)
            table = pyarrow.json.read_json(pa.BufferReader(data), reading)
        except pa.ArrowException:  # It names no line, and some versions refuse a record of 1 MB.
            return _cells_of_records(path, data, lambda: list(_records_by_line(data)))
        if len(table) == 1 and all(pa.types.is_nested(cells.type) for cells in table.columns):
            raise ValueError("it is one object of lists or objects, not a record for each row")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path} as JSON records: {error}") from None
    return list(zip(table.column_names, table.columns, strict=True))


def _cells_by_id(data: bytes) -> NamedCells | None:
    """From one object, from each id to its label or its list of labels."""
    try:
        found = json.loads(data) if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{") else {}
    except (ValueError, RecursionError):  # It may have a record on each line.
        return None
    lists = {key: own if isinstance(own, list) else [own] for key, own in found.items()}
    pairs = [(key, label) for key, own in lists.items() for label in own or [None]]
    by_column = (
        any(map(is_id_name, (key for key in lists if key[-1:].isalpha()))) and len(lists) < 20
    )
    if len(lists) < 2 or by_column or any(isinstance(label, list | dict) for _, label in pairs):
        return None
    return list(zip(("id", "label"), map(list, zip(*pairs, strict=True)), strict=True))


def _records_by_line(data: bytes) -> Iterator[Any]:
    for number, line in enumerate(io.BytesIO(data), start=1):
        try:
            yield from [json.loads(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise ValueError(f"line {number}, column {error.colno}: {error.msg}") from None


def _cells_of_records(path: Path, data: bytes, parse: Callable[[], list[Any]]) -> NamedCells:
    require_memory(f"reading {path}", _MEMORY_PER_CELL * len(data))
    records = parse()
    if not all(isinstance(record, dict) for record in records):
        raise ValueError("it lists something else")
    names = dict.fromkeys(name for record in records for name in record)
    return [(name, [record.get(name) for record in records]) for name in names]


def to_arrow(values: Any) -> pa.ChunkedArray:
    if not isinstance(values, pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Mixed types, or very long integers.
            values = pa.array([_as_text(value) for value in values], TEXT)
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def as_text_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """As they would be in a column of mixed types."""
    if cells.type in (pa.string(), TEXT):
        return cells.cast(TEXT)
    return pa.chunked_array([pa.array(map(_as_text, cells.to_pylist()), TEXT)])


def _as_text(value: Any) -> str | None:
    missing = value is None or (isinstance(value, float) and np.isnan(value))
    return None if missing else str(value)


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def holds_vectors(kind: pa.DataType) -> bool:
    """If their lengths agree."""
    return _is_list(kind) and bool(pa.types.is_primitive(kind.value_type))


def _elements(cells: pa.ChunkedArray) -> Sequence[pa.ChunkedArray]:
    """The columns of a column of numeric vectors of one length."""
    if not holds_vectors(cells.type):
        return []
    lengths = pc.list_value_length(cells).drop_null().unique().to_pylist()
    if pa.types.is_fixed_size_list(cells.type):
        lengths = [cells.type.list_size]
    return [pc.list_element(cells, at) for at in range(lengths[0])] if len(lengths) == 1 else []


def plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type in (pa.string(), TEXT):
        return pc.utf8_trim_whitespace(cells)
    if _is_list(cells.type) and cells.type.value_type in (pa.string(), TEXT):  # Tags.
        return pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar("; ", TEXT))
    if _is_list(cells.type) and pa.types.is_integer(cells.type.value_type):  # Tags by number.
        return pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar("|", TEXT))
    return cells

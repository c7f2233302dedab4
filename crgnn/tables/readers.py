"""Tables from text, Parquet or JSON files, or from a data frame."""

import io
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from crgnn.optional import is_instance
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress
from crgnn.tables import file_bytes
from crgnn.tables.column_names import find_endpoints, is_id_name, may_name_nodes
from crgnn.tables.file_bytes import Stretch, read_bytes, stretches
from crgnn.tables.lists import element_name
from crgnn.tables.parts import joined_by_name
from crgnn.tables.table import TEXT, Storage, Table
from crgnn.tables.text import text_chunks

PARQUET = b"PAR1"
JSON = (".json", ".jsonl", ".ndjson")
RECORDS = re.compile(rb"(\xef\xbb\xbf)?\s*\{.*\}\s*\n\s*\{")  # One on each line.
_JSON_BLOCK_BYTES = 1 << 24
_MEMORY_PER_CELL, _BYTES_A_CELL, _FEW_ROWS = 24, 16, 1024
_BYTES, _UUID = (pa.binary(), pa.large_binary()), pa.binary(16)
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
    levels = range(frame.index.nlevels) if keyed or frame.index.nlevels > 1 else ()
    index = [frame.index.get_level_values(level) for level in levels]
    leading = [("" if level.name is None else str(level.name), level) for level in index]
    cells = [(str(name), values) for name, values in frame.items()]
    return table_of(f"the {role} frame", leading + cells, len(leading))


def table_of(source: str, named_cells: NamedCells, index_levels: int = 0) -> Table:
    """From Arrow arrays, or anything that converts to one."""
    return with_plain_columns(plain_table(source, named_cells, index_levels))


def read_files(
    files: dict[Path, str],
    role: str,
    separator: str | None,
    storage: Storage | None,
    notes: list[str],
) -> list[Table]:
    """A table for each file that is not empty, read by its suffix. Its lists are still lists."""
    for path in files:
        file_bytes.check_is_file(path)
    sizes, first = [path.stat().st_size for path in files], next(iter(files))
    if not storage and len(files) > 1:
        file_bytes.check_fit_together(list(files))

    def chunks() -> Iterator[Table]:
        progress, is_first = Progress(f"reading {first}", sum(sizes)), True
        for (path, suffix), size in zip(files.items(), sizes, strict=True):
            read, before = _chunks(path, suffix, role, separator, storage, notes), 0.0
            for chunk, done in read:
                if storage and is_first and len(chunk):
                    storage.expect(chunk, sum(sizes) / (size * done), role == "node")
                    is_first = False
                yield replace(chunk, files=(path,))
                progress.advance(size * (done - before))
                before = done

    held = storage.hold(chunks()) if storage else chunks()
    return [_of_one_file(list(own)) for _, own in groupby(held, lambda chunk: chunk.source)]


def _of_one_file(chunks: list[Table]) -> Table:
    """Rows without lines are counted from the start of the file."""
    table = joined_by_name(chunks)
    return table if chunks[0].locate else replace(table, locate=None)


def _chunks(
    path: Path,
    suffix: str,
    role: str,
    separator: str | None,
    storage: Storage | None,
    notes: list[str],
) -> Iterator[tuple[Table, float]]:
    """Each with the share of the file that has then been read. In memory there is one."""
    for what, suffixes in _NOT_TABLES.items():
        if suffix in suffixes:
            raise ValueError(f"{path} is {what}")
    size, budget = (storage.chunk_bytes, storage.budget) if storage else (None, None)
    keyed = role != "edge"
    with path.open("rb") as file:
        start = file.read(len(PARQUET))
    if size and start == PARQUET:
        yield from _parquet_chunks(path, str(path.absolute()), keyed, size)
        return
    rest = stretches(path, size, quoted=suffix not in JSON)
    first = next(rest)
    is_parquet = first.data.startswith(PARQUET) or suffix == ".parquet"
    if first.done < 1 and (is_parquet or (suffix in JSON and not RECORDS.match(first.data))):
        first, rest, size = Stretch(read_bytes(path, budget)), iter(()), None
    if first.done == 1 and (not first.data or first.data.isspace()):
        return
    if is_parquet and (suffix == ".parquet" or first.data.endswith(PARQUET)):
        yield from _parquet_chunks(path, pa.BufferReader(first.data), keyed, None)
    elif suffix not in JSON:
        yield from text_chunks(path, chain([first], rest), size, separator, notes)
    elif keyed and first.done == 1 and (cells := _cells_by_id(first.data, role)):
        yield plain_table(str(path), cells), 1
    else:
        for own in (own for own in chain([first], rest) if not own.data.isspace()):
            yield plain_table(str(path), _json_cells(path, own)), own.done


def plain_table(source: str, named_cells: NamedCells, index_levels: int = 0) -> Table:
    header = [name.strip() for name, _ in named_cells]
    columns = [_plain(_to_arrow(values)) for _, values in named_cells]
    for at, cells in enumerate(columns):
        # Some databases do not mark their text as such.
        if cells.type in _BYTES and (
            may_name_nodes(header[at]) or at in (find_endpoints(header) or ())
        ):
            texts = (own and own.decode(errors="backslashreplace") for own in cells.to_pylist())
            columns[at] = pa.chunked_array([[own or None for own in texts]], TEXT)
    return Table(source, columns, header, index_levels=index_levels)


def _parquet_chunks(
    path: Path, source: Any, keyed: bool, size: int | None
) -> Iterator[tuple[Table, float]]:
    from pyarrow.parquet import ParquetFile

    try:
        with ParquetFile(source, buffer_size=1 << 16, pre_buffer=False) as file:
            total, first = file.metadata.num_rows, 0
            for rows in _batches(file, size) if size and total else [_all_rows(path, file)]:
                table = plain_table(str(path), *_parquet_cells(rows, keyed, first, total))
                yield table, (first := first + len(rows)) / total if total else 1
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"{path} is cut off, damaged or not Parquet ({error})") from None


def _all_rows(path: Path, file: Any) -> pa.Table:
    cells = file.metadata.num_rows * file.metadata.num_columns
    require_memory(f"reading {path}", _MEMORY_PER_CELL * cells)
    return file.read()


def _batches(file: Any, size: int) -> Iterator[pa.Table]:
    few = next(file.iter_batches(_FEW_ROWS))  # How large are rows once unpacked?
    row_bytes = max(few.nbytes // len(few), _BYTES_A_CELL * few.num_columns)
    for batch in file.iter_batches(max(size // row_bytes, 1)):
        yield pa.Table.from_batches([batch], file.schema_arrow)


def _parquet_cells(table: pa.Table, keyed: bool, first: int, total: int) -> tuple[NamedCells, int]:
    """The table starts at the row `first` of a file with `total` rows."""
    cells = list(zip(table.column_names, table.columns, strict=True))
    # pandas saves its index last, or as a range in the metadata.
    index = (table.schema.pandas_metadata or {}).get("index_columns", [])
    leading: NamedCells = [(name, values) for name, values in cells if name in index]
    for level in index:
        if isinstance(level, dict):
            numbers = range(level["start"], level["stop"], level["step"])
            own = numbers[first : first + len(table)]
            row_numbers = np.arange(own.start, own.stop, own.step)
            leading += [(str(level["name"] or ""), row_numbers)] * (len(numbers) == total)
    rest = [(name, values) for name, values in cells if name not in index]
    return (leading + rest, len(leading)) if keyed or len(leading) > 1 else (rest, 0)


def _json_cells(path: Path, stretch: Stretch) -> NamedCells:
    """From a record on each line, or from one list of records."""
    data, is_whole = stretch.data, stretch[1:] == (0, 1)
    try:
        if data.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"["):
            return _cells_of_records(path, data, lambda: json.loads(data))
        try:
            reading = pyarrow.json.ReadOptions(block_size=_JSON_BLOCK_BYTES)
            table = pyarrow.json.read_json(pa.BufferReader(data), reading)
            if dated := [own.name for own in table.schema if pa.types.is_timestamp(own.type)]:
                as_typed = pyarrow.json.ParseOptions(pa.schema(dict.fromkeys(dated, pa.string())))
                again = pyarrow.json.read_json(pa.BufferReader(data), reading, as_typed)
                table = again.select(table.column_names)
        except pa.ArrowException:  # It names no line, and some versions refuse a record of 1 MB.
            return _cells_of_records(path, data, lambda: list(_records_by_line(stretch)))
        nested = all(pa.types.is_nested(cells.type) for cells in table.columns)
        if is_whole and len(table) == 1 and nested:
            raise ValueError("it is one object of lists or objects, not a record for each row")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"cannot read {path} as JSON records: {error}") from None
    return list(zip(table.column_names, table.columns, strict=True))


def _cells_by_id(data: bytes, role: str) -> NamedCells | None:
    """From one object, from each id to a value or a list of them."""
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
    if role == "node" and any(isinstance(own, list) for own in found.values()):
        are_tags = all(
            len({*own}) == len(own) and float not in map(type, own) for own in lists.values()
        )
        tags = ("values:string[]", [list(map(str, own)) for own in lists.values()])
        return [("id", [*lists]), tags if are_tags else ("values", [*lists.values()])]
    return list(zip(("id", "label"), map(list, zip(*pairs, strict=True)), strict=True))


def _records_by_line(stretch: Stretch) -> Iterator[Any]:
    for number, line in enumerate(io.BytesIO(stretch.data), start=1 + stretch.lines_before):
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


def _to_arrow(values: Any) -> pa.ChunkedArray:
    if not isinstance(values, pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # Mixed types, or very long integers.
            values = pa.array([_as_text(value) for value in values], TEXT)
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def _as_text(value: Any) -> str | None:
    missing = value is None or (isinstance(value, float) and np.isnan(value))
    return None if missing else str(value)


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    if cells.type == pa.string_view():  # Older versions of Arrow cannot cast it.
        cells = pa.chunked_array([own.to_numpy(zero_copy_only=False) for own in cells.chunks], TEXT)
    if getattr(cells.type, "extension_name", "") == "arrow.uuid":
        cells = cells.cast(_UUID)
    if cells.type == _UUID:  # As older versions of Arrow read it.
        cells = pa.chunked_array(
            [[own and str(UUID(bytes=own)) for own in cells.to_pylist()]], TEXT
        )
    if cells.type == pa.binary_view():
        cells = pa.chunked_array([cells.to_pylist()], pa.large_binary())
    return pc.utf8_trim_whitespace(cells.cast(TEXT)) if cells.type in (pa.string(), TEXT) else cells


def with_plain_columns(table: Table) -> Table:
    """Lists of numbers of one length become a column for each element, and lists of tags text.

    Decimals that are all whole, as a database's ids are, become integers.
    """
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    widths = {at: _width(c) for at, c in enumerate(table.columns) if isinstance(c.type, lists)}
    widths |= {at: 0 for at, cells in enumerate(table.columns) if _are_whole_decimals(cells)}
    if not (widths := dict(sorted(widths.items()))) or table.header is None:
        return table

    def spread(chunk: Table) -> Table:
        columns = (_spread(chunk.columns[at], width) for at, width in widths.items())
        return replace(chunk, columns=[*chain.from_iterable(columns)])

    made = iter(table.rebuilt(spread(c) for _, c in table.chunks()).columns)
    header = []
    columns = []
    for at, name in enumerate(table.header):
        names = [element_name(name, element) for element in range(widths.get(at, 0))] or [name]
        header += names
        columns += [next(made) if at in widths else table.columns[at] for _ in names]
    return replace(table, columns=columns, header=header)


def _are_whole_decimals(cells: pa.ChunkedArray) -> bool:
    if not pa.types.is_decimal(cells.type):
        return False
    try:
        for chunk in cells.chunks:
            chunk.cast(pa.int64())
    except pa.ArrowInvalid:
        return False
    return True


def _width(lists: pa.ChunkedArray) -> int:
    """Of numeric vectors, or else 0."""
    if not pa.types.is_primitive(lists.type.value_type):
        return 0
    if pa.types.is_fixed_size_list(lists.type):
        return int(lists.type.list_size)
    by_chunk = (pc.list_value_length(chunk).drop_null().unique() for chunk in lists.chunks)
    lengths = {length for own in by_chunk for length in own.to_pylist()}
    return int(lengths.pop()) if len(lengths) == 1 else 0


def _spread(lists: pa.ChunkedArray, width: int) -> list[pa.ChunkedArray]:
    if pa.types.is_decimal(lists.type):
        return [lists.cast(pa.int64())]
    if width:
        return [pc.list_element(lists, at) for at in range(width)]
    is_text = lists.type.value_type in (pa.string(), TEXT)
    if not is_text and not pa.types.is_integer(lists.type.value_type):
        return [lists]
    mark = pa.scalar("; " if is_text else "|", TEXT)
    return [pc.binary_join(lists.cast(pa.large_list(TEXT)), mark)]

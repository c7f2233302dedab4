"""The parts of an export, as one table."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from crgnn.tables.file_sets import are_named_alike, partitions_of
from crgnn.tables.table import TEXT, Table, folded, repeated, stacked
from crgnn.wording import listed

HeaderGuess = Callable[[Table], bool | None]


def join_parts(tables: list[Table], has_header: HeaderGuess, notes: list[str]) -> list[Table]:
    """A table for each group of files with the same columns. Their `source` is their path."""
    groups: list[list[Table]] = []
    for table in tables:
        group = next((group for group in groups if _continues(group[0], table, has_header)), None)
        if group is None:
            groups.append(group := [])
        group.append(table)
    return [_joined(_with_partitions(_headed(group, has_header), notes)) for group in groups]


def _top(table: Table) -> list[str]:
    return [folded(cell) for cell in table.top]


def _continues(first: Table, part: Table, has_header: HeaderGuess) -> bool:
    if len(first.columns) != len(part.columns):
        return False
    if part.header is not None:
        same = _top(first) == _top(part) or first.positions.keys() == part.positions.keys()
        return first.header is not None and same
    if first.header is None and sorted(_top(first)) == sorted(_top(part)):
        return _top(first) == _top(part)
    return are_named_alike(Path(first.source), Path(part.source)) and not has_header(part)


def _headed(parts: list[Table], has_header: HeaderGuess) -> list[Table]:
    """A row that starts every part is their header."""
    alike = all(part.header is None and _top(part) == _top(parts[0]) for part in parts)
    if len(parts) > 1 and alike and has_header(parts[0]) is not False:
        return [part.under_first_row() for part in parts]
    return parts


def _with_partitions(parts: list[Table], notes: list[str]) -> list[Table]:
    values = [partitions_of(Path(part.source)) for part in parts]
    names = [name for name in values[0] if folded(name) not in _top(parts[0])]
    if len(parts) == 1 or not names:
        return parts
    if any(part.header is None for part in parts):
        notes.append(f"ignored {listed(names)} in the folders' names: the files have no header")
        return parts
    return [
        part.with_columns(
            names, [repeated(pa.scalar(own.get(name, ""), TEXT), len(part)) for name in names]
        )
        for part, own in zip(parts, values, strict=True)
    ]


def _joined(parts: list[Table]) -> Table:
    first, marks = parts[0], {part.decimal for part in parts}
    if len(parts) == 1:
        return first
    return replace(
        joined_by_name(parts),
        source=f"{first.source} and {len(parts) - 1:,} more",
        decimal=next(mark for mark in (",", None, ".") if mark in marks),
        separator=first.separator if len({part.separator for part in parts}) == 1 else None,
        files=tuple(file for part in parts for file in part.files),
    )


def joined_by_name(parts: list[Table]) -> Table:
    """Each part's types were found on their own, and JSON records may lack a column."""
    first = parts[0]
    if any(part.header not in (None, first.header) for part in parts):
        names = {folded(name): name for part in parts[::-1] for name in part.names}
        header = [names[key] for key in dict.fromkeys(k for part in parts for k in part.positions)]
        parts = [_with_header(part, header) for part in parts]
    by_column = zip(*(part.columns for part in parts), strict=True)
    types = [_common_type({cells.type for cells in own}) for own in by_column]
    if all([cells.type for cells in part.columns] == types for part in parts):
        return stacked(parts)
    chunks = (chunk for part in parts for _, chunk in part.chunks())
    return first.rebuilt(replace(own, columns=[*map(_cast, own.columns, types)]) for own in chunks)


def _with_header(part: Table, header: list[str]) -> Table:
    if part.header is None:
        return part
    absent = pa.chunked_array([pa.nulls(len(part))])
    columns = [
        part.columns[part.find(n)] if folded(n) in part.positions else absent for n in header
    ]
    return replace(part, columns=columns, header=header)


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    try:
        schemas = [pa.schema({"": kind}) for kind in types]
        return pa.unify_schemas(schemas, promote_options="permissive")[0].type
    except pa.ArrowException:
        return TEXT


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if kind == TEXT and pa.types.is_nested(cells.type):
        return pa.chunked_array(
            [[None if own is None else str(own) for own in cells.to_pylist()]], TEXT
        )
    return cells.cast(kind)

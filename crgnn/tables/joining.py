"""The parts of an export, as one table."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from crgnn.tables.file_sets import are_named_alike, partitions_of
from crgnn.tables.table import TEXT, Table, folded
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
    return [folded(cell) for cell in table.header or table.row(0)]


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
            names, [pa.chunked_array([pa.repeat(own.get(n, ""), len(part))]) for n in names]
        )
        for part, own in zip(parts, values, strict=True)
    ]


def _joined(parts: list[Table]) -> Table:
    first = parts[0]
    if len(parts) == 1:
        return first
    columns = [
        _concatenated([part.columns[_place(name, at, first, part)] for part in parts])
        for at, name in enumerate(first.names)
    ]
    marks = {part.decimal for part in parts}
    starts = [0, *accumulate(map(len, parts))]
    return replace(
        first,
        source=f"{first.source} and {len(parts) - 1:,} more",
        columns=columns,
        decimal=next(mark for mark in (",", None, ".") if mark in marks),
        locate=partial(_locate, starts, [replace(part, columns=[]) for part in parts]),
        first_place=0,
        places=None,
        files=tuple(file for part in parts for file in part.files),
        expected_rows=sum(part.expected_rows for part in parts),
    )


def _place(name: str, at: int, first: Table, part: Table) -> int:
    return at if part.header in (None, first.header) else part.find(name)


def _concatenated(columns: list[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Each file's types were inferred on their own, so they may differ."""
    try:
        tables = [pa.table([cells], ["cells"]) for cells in columns]
        return pa.concat_tables(tables, promote_options="permissive")[0]
    except pa.ArrowException:
        return pa.chunked_array([c for cells in columns for c in cells.cast(TEXT).chunks], TEXT)


def _locate(starts: list[int], parts: list[Table], place: int) -> str:
    at = min(bisect_right(starts, place), len(parts)) - 1
    return parts[at].where(place - starts[at])

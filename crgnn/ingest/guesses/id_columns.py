"""Which column of a table of nodes or labels holds the ids, and which rows are nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from crgnn.features.kinds import Kind
from crgnn.ingest.guesses import odd_ids, type_names
from crgnn.ingest.guesses.column_kinds import kind_of
from crgnn.ingest.guesses.headers import Columns, describe, nodes_have_header, occurs, settle_header
from crgnn.ingest.sources import NodeSource, Source, Sources, ids_of
from crgnn.tables import column_names as names
from crgnn.tables import ids
from crgnn.tables.table import TEXT, Column, Table, folded
from crgnn.wording import ONE_TYPE, counted, option, quoted

_SAMPLED_IDS, _COMPARED_ROWS = 1_000, 1 << 16


def find_keys(source: NodeSource) -> None:
    """They are named, so their table has a header."""
    if (section := source.section).keys:
        settle_header(source, "header", lambda _: True)
        label = section.label_column if section.labels is None else None
        if label is not None and (at := source.rows.find(label)) in map(
            source.rows.find, section.keys
        ):
            raise ValueError(
                f"{quoted(source.rows.names[at])} cannot be the label and one of the keys: the "
                "edges would give it away"
            )


def references_to(name: str, sources: Sources) -> Columns:
    """The columns that hold ids of this type: those of edge tables, keys, or numbered nodes."""
    if numbered := sources.nodes[name].numbered:
        return [pa.chunked_array([ids.as_text(numbered.node_ids())])]
    found = [
        own.rows.columns[at]
        for own in sources.edges
        for at, type_name in zip(own.endpoints, own.key[::2], strict=True)
        if type_name == name
    ]
    for own in sources.nodes.values():
        keys = (own.rows.text(own.rows.find(c)) for c, to in own.section.keys.items() if to == name)
        found += [cells.filter(pc.not_equal(cells, "")) for cells in keys]
    return found


def infer(
    source: NodeSource, name: str, find_references: Callable[[], Columns], notes: list[str]
) -> None:
    """The node table then has one row for each id."""
    section, numbered = source.section, source.numbered
    if source.table is None:
        source.table = numbered.table if numbered else None
        return
    references = find_references()
    if section.id_column is None and name != ONE_TYPE and section.row_numbers is None:
        _infer_from_type(source, name, references)
    if section.row_numbers and section.id_column is None:
        settle_header(source, "header", lambda _: True)
        notes.append(
            f"{describe(source.rows)}; no column holds ids, so the rows are numbered from 1"
        )
        return
    section.row_numbers = None
    infer_keyed(source, "nodes_header", references, notes)
    _drop_repeats(source, notes)
    if numbered:
        _match_numbered(source, notes)


def infer_keyed(source: Source[Any], flag: str, references: Columns, notes: list[str]) -> None:
    """The header and the id column."""
    section = source.section
    guess = partial(nodes_have_header, known_nodes=references, id_column=section.id_column)
    settle_header(source, flag, guess)
    if not len(table := source.rows):
        raise ValueError(f"{table.source} has a header and no rows")
    if section.id_column is None and section.label_time_column and flag == "labels_header":
        section.id_column = _find_ids_of_dated_rows(source, references)
    at = (
        _find_ids(table, references) if section.id_column is None else table.find(section.id_column)
    )
    last = str(table.columns[at][-1].as_py())
    if folded(last).rstrip(":") in ("total", "grand total") and not occurs(last, references):
        notes.append(f"{table.source}: skipped the last row, {quoted(last)}")
        source.table = table.slice(0, len(table) - 1)
    section.id_column = table.reference(at)
    odd_ids.restore_numbers(source, at)
    notes.append(f"{describe(source.rows)}; ids in {quoted(table.names[at])}")


def id_like_columns(source: Source[Any]) -> set[int]:
    """Those that say nothing about a node: its id, and any row numbers."""
    table, column = source.rows, source.section.id_column
    if column is None:
        return set()
    return {
        table.find(column),
        *[0] * bool(table.header and names.is_row_number_name(table.header[0])),
    }


def advice_on_unknown(source: NodeSource, references: Columns, are_all: bool) -> str:
    """For edges to nodes that the table lacks."""
    advice = f"pass {option('unknown_nodes', 'drop')} or {option('unknown_nodes', 'add')}"
    if are_all:
        advice = f"the tables share no id; check {option('id_column')}"
    table = source.rows
    counts = [_count_known(table, at, references) for at in range(len(table.columns))]
    if any(counts) and table.reference(best := int(np.argmax(counts))) != source.section.id_column:
        name = quoted(table.names[best])
        advice = f"if its ids are in {name}, name that with {option('id_column')}; else {advice}"
    return advice


def _count_known(table: Table, at: int, references: Columns) -> int:
    if table.is_opaque(at):
        return 0
    sample = (cell for cells in references for cell in cells[:_SAMPLED_IDS].cast(TEXT).to_pylist())
    return ids.count_among(filter(None, sample), table.columns[at])


def _infer_from_type(source: NodeSource, name: str, references: Columns) -> None:
    """A column that is named after the type, or else row numbers if nothing refers to them."""
    table, section = source.rows, source.section
    keys = [table.find(column) for column in section.keys]
    named = [at for at in type_names.id_columns_of(name, table.top, bare_id=True) if at not in keys]
    if source.earlier.get("id_column") in table.top:
        return
    if used := [at for at in named if not references or _count_known(table, at, references)]:
        section.id_column = table.top[used[0]]
    elif keys and not references:
        is_id = bool(table.index_levels) or kind_of(table, 0, wanted=False) is Kind.IDENTIFIER
        distinct = ids.number([ids.text_cells(table, 0)], table.storage, ordered=False)[1]
        section.row_numbers = 0 in keys or not is_id or len(distinct) < len(table)


def _find_ids(table: Table, references: Columns) -> int:
    """The first column, unless it only numbers the rows, or one named id has more of the nodes."""
    header = table.header or []
    if len(header) < 2:
        return 0
    counter = names.is_counter_name(header[0]) and table.counts_rows(0)
    if names.is_id_name(header[0]) and not counter:
        return 0
    first = _count_known(table, 0, references)
    if names.is_row_number_name(header[0]):
        second = _count_known(table, 1, references)
        named = bool(second) and names.may_name_nodes(header[1]) and table.counts_rows(0)
        if named or second >= max(first, 1):
            return 1
    others = (at for at, name in enumerate(header) if at and names.is_id_name(name))
    least = max(first, 1) if counter else first + 1
    return next((at for at in others if _count_known(table, at, references) >= least), 0)


def _find_ids_of_dated_rows(source: Source[Any], references: Columns) -> Column | None:
    """Many rows share a node, so their numbers are no ids, however many of those they match."""
    table, section = source.rows, source.section
    named = [table.find(column) for column in section.named_columns()]
    others = [at for at in range(len(table.columns)) if at not in named]
    if table.header and names.is_row_number_name(table.header[0]) and len(table.columns) > 3:
        others = [at for at in others if at]
    others.sort(key=lambda at: not names.is_id_name(table.names[at]))
    return next((table.reference(at) for at in others if _count_known(table, at, references)), None)


def _drop_repeats(source: NodeSource, notes: list[str]) -> None:
    """An id may be on several rows if they agree."""
    table, cells = source.rows, ids_of(source)
    (numbers,), distinct = ids.number([cells], table.storage, ordered=False)
    if len(distinct) == len(table):
        return
    firsts, rows = np.empty(len(distinct), np.int32), np.arange(len(table), dtype=np.int32)
    firsts[numbers[::-1]] = rows[::-1]
    repeats = np.flatnonzero(firsts[numbers] != rows)
    compared = [at for at in range(len(table.columns)) if not table.is_opaque(at)]
    for at in (at for at in compared if at not in id_like_columns(source)):
        for later in np.array_split(repeats, 1 + len(repeats) // _COMPARED_ROWS):
            pair = later, firsts[numbers[later]]
            differ = pc.not_equal(
                *(ids.canonical(table.only(at).take(own).text(0)) for own in pair)
            )
            if (found := pc.index(differ, True).as_py()) >= 0:
                row, first = (int(own[found]) for own in pair)
                raise ValueError(
                    f"{table.where(row)}: the id {quoted(cells[first].as_py())} is also on "
                    f"{table.where(first).removeprefix(f'{table.source}, ')}, with another "
                    f"{quoted(table.names[at])}; give each node one row, or name the ids with "
                    f"{option('id_column')}"
                )
    notes.append(f"{table.source}: dropped {counted(len(repeats), 'repeated row')}")
    source.table = table.without(repeats)


def _match_numbered(source: NodeSource, notes: list[str]) -> None:
    """Puts the rows in the order of nodes that have numbers already: by id if the ids agree."""
    table, numbered, cells = source.rows, source.numbered, ids_of(source)
    assert numbered
    if numbered.table is not None:
        notes.append(f"ignored {numbered.table.source} for {table.source}")
    own = numbered.node_ids(max(len(table), len(numbered.node_ids())))
    if len(table) != len(own):
        raise ValueError(f"{table.source} has {len(table):,} nodes, and the graph has {len(own):,}")
    has_rows = numbered.features is not None or numbered.ids is None or sp.issparse(numbered.edges)
    for candidate in [own, np.arange(len(own)), np.arange(len(own)) + 1] if has_rows else [own]:
        if ((rows := ids.places_in(ids.as_text(candidate), cells)) >= 0).all():
            numbered.ids, source.table = candidate, table.take(rows)
            return
    if not has_rows:
        lacking = f"{(rows < 0).sum():,} of the nodes, such as {quoted(own[rows.argmin()])}"
        raise ValueError(f"{table.source} lacks {lacking}")
    notes.append(f"{table.source} names the matrix's rows in order")
    origin = table.columns[table.find(source.section.id_column or 1)].type
    numbered.ids = ids.in_given_type(cells, [origin], table.source).to_numpy()

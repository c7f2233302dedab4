"""A node table's columns that refer to other nodes, such as a film's director or its keywords."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.features.kinds import Kind
from crgnn.ingest.guesses.node_columns import kinds_of
from crgnn.ingest.schema_sections import EdgeSection
from crgnn.ingest.sources import EdgeSource, NodeSource, ids_of
from crgnn.tables import lists
from crgnn.tables.ids import without_points
from crgnn.tables.numbers import MISSING
from crgnn.tables.table import TEXT, Table, taken, words_of
from crgnn.wording import counted, quoted

_WHOLE = r"^-?\d+(\.0)?$"
_COPIES = 10  # Of a column, while it is turned into edges.


def edges_of(type_name: str, nodes: NodeSource) -> Iterator[EdgeSource]:
    for column, target in nodes.section.keys.items():
        with nodes.naming():
            name = nodes.rows.names[at := nodes.rows.find(column)]
            table, rows = _edge_table(nodes, at)
        # actor_1 and actor_2 are one relation, but payer and payee are two.
        relation = "_".join(word for word in words_of(name) if not word.isdecimal()) or name
        section = EdgeSection(types=(type_name, target), name=relation)
        source = EdgeSource(section, nodes.place, nodes.is_written, table, is_converted=True)
        yield (
            source if nodes.section.time_column is None else _with_own_columns(source, nodes, rows)
        )


def _with_own_columns(edges: EdgeSource, nodes: NodeSource, rows: np.ndarray) -> EdgeSource:
    """A dated row is an event, such as an order, so its key's edge gets its time and columns."""
    own, section = nodes.rows, edges.section
    # A second date, such as that of a return, may lie after the row's own.
    kinds = kinds_of(own, nodes.section)
    kinds = {at: kind for at, kind in kinds.items() if kind in (Kind.NUMBER, Kind.CATEGORY)}
    kept = [own.find(nodes.section.time_column or ""), *kinds]
    names = [own.names[at] for at in kept]
    pair = edges.rows.columns
    table = replace(
        edges.rows,
        columns=pair + [taken(own.columns[at], rows) for at in kept],
        header=["", "", *names],
        **{name: getattr(own, name) for name in ("decimal", "day_first", "formats")},
    )
    section.source_column, section.target_column, section.time_column = 1, 2, names[0]
    section.columns = {own.names[at]: kind.name.lower() for at, kind in kinds.items()}
    return replace(edges, table=table, is_converted=False, of_keys=True)


def _edge_table(nodes: NodeSource, at: int) -> tuple[Table, np.ndarray]:
    """From each row to what its cell names, and each edge's row."""
    table, mark = nodes.rows, lists.FORMATS.get(nodes.rows.format(at))
    table.require_memory(f"the key {quoted(table.names[at])}", _COPIES * table.columns[at].nbytes)
    keys, rows = table.columns[at], np.arange(len(table))
    if mark:
        keys, rows = lists.split_cells(table.text(at), mark)
    stated = nodes.section.missing.get(table.names[at], ())
    none = pa.array(MISSING - {"na"} | {own.lower() for own in stated}, TEXT)
    kept = np.flatnonzero(~pc.is_in(pc.utf8_lower(keys.cast(TEXT).fill_null("")), none).to_numpy())
    keys, rows = taken(keys, kept), rows[kept]
    if keys.type == TEXT and pc.all(pc.match_substring_regex(keys, _WHOLE)).as_py():
        keys = without_points(keys)
    skipped = len(table) - len(np.unique(rows))
    nodes.notes.append(
        f"{counted(len(rows), 'edge')} from the {'lists in' if mark else 'key'} "
        f"{quoted(table.names[at])}" + f"; skipped {counted(skipped, 'empty key')}" * bool(skipped)
    )
    return Table(
        table.source,
        [taken(ids_of(nodes), rows), keys],
        ["source", "target"],
        locate=lambda row: table.where(rows[row], at),
    ), rows

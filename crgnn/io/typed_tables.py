"""The node tables of a schema: which column holds each one's ids, and the edges of its keys."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.features.kinds import Kind, kind_of
from crgnn.io import foreign_keys
from crgnn.io.edge_table import EdgeTable
from crgnn.io.from_tables import read_nodes
from crgnn.io.keyed_table import KeyedTable, count_known
from crgnn.io.opening import open_keyed
from crgnn.io.schema import NodeSource
from crgnn.tables import things
from crgnn.tables.headers import Columns, settle_header
from crgnn.tables.table import TEXT, Table
from crgnn.wording import quoted


def open_table(source: NodeSource, notes: list[str]) -> Table:
    table, options = open_keyed("node", source.options, notes), source.options
    if source.keys:  # They are named, so there is a header.
        table = settle_header(table, "header", options.nodes_header, [*source.keys], lambda _: True)
    keys = [table.find(column) for column in source.keys]
    labels = options.columns("label_column") if keys and options.labels is None else []
    if both := [table.names[at] for at in map(table.find, labels) if at in keys]:
        raise ValueError(
            f"{quoted(both[0])} cannot be the label and one of the keys: the edges would give it "
            "away"
        )
    return table


def references_in(table: Table, source: NodeSource, name: str) -> Columns:
    """The cells that refer to nodes of this type."""
    columns = (table.text(table.find(c)) for c, target in source.keys.items() if target == name)
    return [cells.filter(pc.not_equal(cells, "")) for cells in columns]


def with_ids(
    table: Table,
    name: str,
    source: NodeSource,
    known: Columns,
    notes: list[str],
    repeats: bool = False,
) -> KeyedTable:
    """`known` are the columns, here or elsewhere, that refer to the type."""
    options, keys = source.options, [table.find(column) for column in source.keys]
    if options.id_column is None:
        top = table.header or table.row(0)
        named = [at for at in things.id_columns_of(name, top, bare_id=True) if at not in keys]
        if used := [at for at in named if not known or count_known(table, at, known)]:
            options = replace(options, id_column=top[used[0]])
        elif keys and not known and not _starts_with_ids(table, keys):
            return _with_row_numbers(table, notes)
    return read_nodes(table, options, known, notes, repeats)


def _starts_with_ids(table: Table, keys: list[int]) -> bool:
    distinct = 0 not in keys and len(table.text(0).unique()) == len(table)
    return distinct and (
        bool(table.index_levels) or kind_of(table, 0, wanted=False) is Kind.IDENTIFIER
    )


def _with_row_numbers(table: Table, notes: list[str]) -> KeyedTable:
    numbers = pa.chunked_array([np.arange(1, len(table) + 1)])
    notes.append(f"{table.description}; no column holds ids, so the rows are numbered from 1")
    numbered = table.with_columns([""], [numbers])
    return KeyedTable(numbered, (len(table.columns),), numbers.cast(TEXT))


def edges_of_keys(
    name: str, source: NodeSource, keyed: KeyedTable, notes: list[str]
) -> list[tuple[tuple[str, str, str], EdgeTable]]:
    table, said = keyed.table, list[str]()
    lists = [table.find(column) for column in source.options.columns("list_columns")]
    edges = [
        (
            (name, foreign_keys.relation_name(table.names[at]), target),
            foreign_keys.edges_of_key(table, keyed.id_columns[0], at, at in lists, said),
        )
        for at, target in ((table.find(column), target) for column, target in source.keys.items())
    ]
    notes += [f"{name}: {line}" for line in said]
    return edges

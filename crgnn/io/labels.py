"""Labels as class numbers, from a column, a table of their own or an array."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from crgnn.graph.checks import from_torch
from crgnn.io.keyed_table import read_keyed
from crgnn.io.opening import open_keyed
from crgnn.io.options import LoadOptions
from crgnn.tables.ids import as_text, encode, natural_order, places_in
from crgnn.tables.names import is_label_name
from crgnn.tables.numbers import MISSING, holds_numbers
from crgnn.tables.sources import table_of
from crgnn.tables.table import Table, folded
from crgnn.wording import counted, listed, option, quoted

_UNLABELLED = sorted(MISSING - {"none", "-"})  # Those two name real classes.


class Labels(NamedTuple):
    numbers: np.ndarray  # −1 for a node without a label.
    classes: np.ndarray
    column: str | None = None

    def describe(self) -> str:
        source = "" if self.column is None else f" in {quoted(self.column)}"
        classes = counted(len(self.classes), "class", "classes")
        line = f"labels{source}: {classes} on {counted((self.numbers >= 0).sum(), 'node')}"
        spellings = [folded(str(name)).removesuffix(".0") for name in self.classes]
        if len(set(spellings)) < len(spellings):
            line += "; classes that differ only in letter case or a .0 are kept apart"
        if "-1" in spellings:
            line += "; -1 is a class"
        return line + "; not used in training"


def labels_of_column(table: Table, at: int) -> Labels:
    rows, values = encode([table.text(at)])
    names = values.filter(pc.invert(pc.is_in(pc.ascii_lower(values), pa.array(_UNLABELLED))))
    names = names.take(natural_order(names))
    numbers = places_in(values, names).astype(np.int64)[rows]
    if holds_numbers(table.columns[at]):
        names = names.cast(table.columns[at].type)
    return Labels(numbers, names.to_numpy(zero_copy_only=False), table.names[at])


def labels_of_array(given: Any, num_nodes: int) -> Labels | None:
    """From a label for each node, or one-hot rows. None if they are anything else."""
    given = from_torch(given)
    if sp.issparse(given) and 1 in given.shape:
        given = given.toarray()
    if not sp.issparse(given):
        given = np.asarray(given, object if isinstance(given, list | tuple) else None)
        given = given.ravel() if given.size == num_nodes else given
    if given.shape[:1] != (num_nodes,) or given.ndim > 2:
        return None
    if given.ndim == 2:
        rows, columns = given.nonzero()
        if len(np.unique(rows)) < len(rows):
            return None
        given = np.full(num_nodes, -1)
        given[rows] = columns
    none = given == -1 if given.dtype.kind in "ifO" else np.zeros(num_nodes, bool)
    if none.any() and not none.all() and (given[~none] == 1).all():  # Two classes, as ±1.
        none[:] = False
    present = labels_of_column(table_of("labels", [("", given[~none])]), 0)
    numbers = np.full(num_nodes, -1)
    numbers[~none] = present.numbers
    return Labels(numbers, present.classes)


def labels_of_table(ids: np.ndarray, options: LoadOptions, notes: list[str]) -> Labels:
    """From a table with an id and a label for some of the nodes."""
    nodes = as_text(ids)
    keyed = read_keyed(
        open_keyed("label", options, notes),
        [pa.chunked_array([nodes])],
        notes,
        header_flag="labels_header",
        header=options.labels_header,
        id_column=options.id_column if options.nodes is None else None,
        wanted=options.columns("label_column"),
    )
    table = keyed.table
    if options.label_column is not None:
        found = [table.find(options.label_column)]
    else:
        found = [at for at in range(len(table.columns)) if at not in keyed.id_columns]
        found = [at for at in found if pc.any(pc.not_equal(table.text(at), "")).as_py()]
        found = [at for at in found if is_label_name(table.names[at], table.names)] or found
    if len(found) != 1:
        raise ValueError(
            f"{table.source} has the columns {listed(table.names)}: name the one with the labels "
            f"with {option('label_column')}"
        )
    places = places_in(keyed.ids, nodes)
    if (places < 0).all():
        advice = option("id_column") if options.nodes is None else "its first column"
        raise ValueError(
            f"{table.source} labels no node of the graph: {advice} must hold the ids, and they "
            f"were read from {quoted(table.names[keyed.id_columns[0]])}"
        )
    if (places < 0).any():
        row, strangers = int(places.argmin()), counted(int((places < 0).sum()), "node")
        if options.unknown_nodes != "drop":
            raise ValueError(
                f"{table.source} labels {strangers} that the graph lacks, such as "
                f"{quoted(keyed.ids[row].as_py())} ({table.where(row)}): pass "
                f"{option('unknown_nodes', 'drop')}"
            )
        notes.append(f"dropped the labels of {strangers} that the graph lacks")
    labels = labels_of_column(table.keep(places >= 0), found[0])
    numbers = np.full(len(ids), -1)
    numbers[places[places >= 0]] = labels.numbers
    return labels._replace(numbers=numbers)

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
from crgnn.tables import lists
from crgnn.tables.ids import as_text, encode, natural_order, places_in
from crgnn.tables.names import is_label_name
from crgnn.tables.numbers import MISSING, holds_numbers, is_number
from crgnn.tables.sources import table_of
from crgnn.tables.table import Table, folded
from crgnn.wording import counted, listed, option, quoted

_UNLABELLED = sorted(MISSING - {"none", "-"})  # Those two name real classes.


class Labels(NamedTuple):
    numbers: np.ndarray  # −1 for a node without a label, or with several.
    classes: np.ndarray
    column: str | None = None
    sets: sp.csr_array | None = None  # Nodes × classes, if some node has several labels.

    @classmethod
    def of_pairs(
        cls,
        nodes: np.ndarray,
        numbers: np.ndarray,
        count: int,
        classes: np.ndarray,
        column: str | None,
    ) -> "Labels":
        """From a node and a class for each label."""
        sets = sp.csr_array((np.ones(len(nodes), bool), (nodes, numbers)), (count, len(classes)))
        sizes, single = np.diff(sets.indptr), np.full(count, -1)
        single[sizes == 1] = sets.indices[sets.indptr[:-1][sizes == 1]]
        return cls(single, classes, column, sets if sizes.max(initial=0) > 1 else None)

    @property
    def matrix(self) -> sp.csr_array:
        """As `sets`, however many labels a node has."""
        if self.sets is not None:
            return self.sets
        nodes, shape = np.flatnonzero(self.numbers >= 0), (len(self.numbers), len(self.classes))
        return sp.csr_array((np.ones(len(nodes), bool), (nodes, self.numbers[nodes])), shape)

    def moved(self, places: np.ndarray, count: int) -> "Labels":
        """Row i's labels go to the node places[i], which may get those of several rows."""
        rows, numbers = self.matrix.nonzero()
        return self.of_pairs(places[rows], numbers, count, self.classes, self.column)

    def describe(self) -> str:
        source = "" if self.column is None else f" in {quoted(self.column)}"
        classes = counted(len(self.classes), "class", "classes")
        sizes = np.diff(self.matrix.indptr)
        line = f"labels{source}: {classes} on {counted((sizes > 0).sum(), 'node')}"
        line += f", of which {(sizes > 1).sum():,} have several" * (self.sets is not None)
        spellings = [folded(str(name)).removesuffix(".0") for name in self.classes]
        if len(set(spellings)) < len(spellings):
            line += "; classes that differ only in letter case or a .0 are kept apart"
        if "-1" in spellings:
            line += "; -1 is a class"
        return line + "; not used in training"


def labels_of_column(table: Table, at: int) -> Labels:
    cells, nodes = table.text(at), np.arange(len(table))
    if (items := _items_in(cells)) is not None:
        cells, nodes = pa.chunked_array([items.flatten()]), items.value_parent_indices().to_numpy()
    rows, values = encode([cells])
    names = values.filter(pc.invert(pc.is_in(pc.ascii_lower(values), pa.array(_UNLABELLED))))
    names = names.take(natural_order(names))
    numbers = places_in(values, names).astype(np.int64)[rows]
    if holds_numbers(table.columns[at]):
        names = names.cast(table.columns[at].type)
    classes, has = names.to_numpy(zero_copy_only=False), numbers >= 0
    return Labels.of_pairs(nodes[has], numbers[has], len(table), classes, table.names[at])


def _items_in(cells: pa.ChunkedArray) -> Any:
    """Each cell as a list, if some are."""
    if not len(cells):
        return None
    encoded = cells.combine_chunks().dictionary_encode()
    sample = lists.sample_of(encoded.dictionary).to_pylist()
    mark = next((mark for mark in lists.MARKS if _are_lists(sample, mark)), None)
    return None if mark is None else lists.split_cells(encoded, mark)


def _are_lists(cells: list[str], mark: str) -> bool:
    """A true list's later items also come first in other cells. Those of "Food, Drink" do not."""
    if 2 * sum(cell.startswith(("['", '["')) for cell in cells) > len(cells):
        return True
    found = [list(dict.fromkeys(lists.items_of(c, mark))) for c in cells if not is_number(c)]
    leading = {items[0] for items in found if items} | set(cells)
    later = [item for items in found for item in items[1:]]
    # Bins such as [0, 10] and [10, 20] share their ends, but all have two.
    are_bins = all(len(items) == 2 and all(map(is_number, items)) for items in found)
    return bool(later) and not are_bins and 2 * sum(map(leading.__contains__, later)) > len(later)


def labels_of_array(given: Any, num_nodes: int) -> Labels | None:
    """From a label or a list of them for each node, or rows of 0 and 1. Else None."""
    given = from_torch(given)
    if sp.issparse(given) and 1 in given.shape:
        given = given.toarray()
    if (sets := _sets_in(given)) is not None:
        if len(sets) != num_nodes:
            return None
        nodes = np.arange(num_nodes).repeat(list(map(len, sets)))
        labels = labels_of_array([label for own in sets for label in own], len(nodes))
        return labels and labels.moved(nodes, num_nodes)
    if not sp.issparse(given):
        given = np.asarray(given, object if isinstance(given, list | tuple) else None)
        given = given.ravel() if given.size == num_nodes else given
    if given.shape[:1] != (num_nodes,) or given.ndim > 2:
        return None
    if given.ndim == 2:
        rows, columns = given.nonzero()
        if len(np.unique(rows)) < len(rows) and (given[rows, columns] != 1).any():
            return None
        classes, numbers = np.unique(columns.astype(np.int64), return_inverse=True)
        return Labels.of_pairs(rows, numbers, num_nodes, classes, None)
    none = given == -1 if given.dtype.kind in "ifO" else np.zeros(num_nodes, bool)
    if none.any() and not none.all() and (given[~none] == 1).all():  # Two classes, as ±1.
        none[:] = False
    present = labels_of_column(table_of("labels", [("", given[~none])]), 0)
    return present._replace(column=None).moved(np.flatnonzero(~none), num_nodes)


def _sets_in(given: Any) -> list[list[Any]] | None:
    """A list for each node, if that is what was given, and not rows of 0 and 1."""
    is_objects = isinstance(given, list | tuple) or getattr(given, "dtype", None) == "O"
    kinds = list | tuple | set | frozenset | np.ndarray
    if not is_objects or not any(isinstance(own, kinds) for own in given):
        return None
    sets = [list(own) if isinstance(own, kinds) else [own] for own in given]
    is_matrix = len(set(map(len, sets))) == 1 and all(x in (0, 1) for own in sets for x in own)
    return None if is_matrix else sets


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
        repeats=True,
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
        row, strangers = (
            int(places.argmin()),
            counted(len(keyed.ids.filter(places < 0).unique()), "node"),
        )
        if options.unknown_nodes != "drop":
            raise ValueError(
                f"{table.source} labels {strangers} that the graph lacks, such as "
                f"{quoted(keyed.ids[row].as_py())} ({table.where(row)}): pass "
                f"{option('unknown_nodes', 'drop')}"
            )
        notes.append(f"dropped the labels of {strangers} that the graph lacks")
    return labels_of_column(table.keep(places >= 0), found[0]).moved(places[places >= 0], len(ids))

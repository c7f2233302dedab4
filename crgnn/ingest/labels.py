"""Labels as class numbers, from a column, a table of their own or an array."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from crgnn.graph.array_checks import from_torch
from crgnn.ingest.adapters.array_files import read_features
from crgnn.ingest.schema_sections import LabelSection
from crgnn.ingest.sources import NodeSource, Source, ids_of
from crgnn.runtime.memory import require_memory
from crgnn.tables import ids, lists
from crgnn.tables.file_sets import is_path
from crgnn.tables.numbers import (
    MISSING,
    holds_numbers,
    is_number,
    read_numbers,
    takes_na_as_a_value,
)
from crgnn.tables.readers import table_of
from crgnn.tables.table import TEXT, Table, folded
from crgnn.wording import counted, listed, option, quoted

_UNLABELLED = sorted(MISSING - {"none", "-", "na"})  # Those may name real classes.
_BYTES_A_NODE = 100
_MOST_DECIMAL_CLASSES, _MOST_WHOLE_CLASSES = 10, 20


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

    def values(self) -> np.ndarray:
        """Each label as a number, with NaN for none."""
        source = "the labels" + f" in {quoted(self.column)}" * bool(self.column)
        if self.sets is not None:
            raise ValueError(
                f"{source} give some node several values: keep one, date them with "
                f"{option('label_time_column')}, or if a comma is their decimal mark pass "
                f"{option('label_separator', 'none')}"
            )
        table = table_of(source, [("", self.classes)])
        if word := next((c for c in table.text(0).to_pylist() if not is_number(c)), None):
            raise ValueError(f"{source} are not all numbers, such as {quoted(word)}: classify them")
        return np.append(read_numbers(table, 0), np.nan)[self.numbers]

    def are_measurements(self) -> bool:
        """Many numbers, unless they may be codes: 0 to K, or scattered and unevenly frequent."""
        if len(self.classes) <= _MOST_DECIMAL_CLASSES or not is_number(str(self.classes[0])):
            return False
        try:
            values, sizes = np.unique(self.values()[self.numbers >= 0], return_counts=True)
        except ValueError:
            return False
        if (values % 1).any():
            return len(values) > _MOST_DECIMAL_CLASSES
        is_numbering = values[0] in (0, 1) and np.ptp(values) < len(values)
        if len(values) <= _MOST_WHOLE_CLASSES or is_numbering:
            return False
        is_dense, logs = values[0] not in (0, 1) and np.ptp(values) < 2 * len(values), np.log(sizes)
        return bool(is_dense or np.diff(logs).var() + 0.01 < logs.var())

    def describe(self) -> str:
        source = "" if self.column is None else f" in {quoted(self.column)}"
        classes = counted(len(self.classes), "class", "classes")
        classes = f"{len(self.classes):,} numbers" if self.are_measurements() else classes
        sizes = np.diff(self.matrix.indptr)
        line = f"labels{source}: {classes} on {counted((sizes > 0).sum(), 'node')}"
        line += f", of which {(sizes > 1).sum():,} have several" * (self.sets is not None)
        spellings = [folded(str(name)).removesuffix(".0") for name in self.classes]
        if len(set(spellings)) < len(spellings):
            line += "; classes that differ only in letter case or a .0 are kept apart"
        return line + "; not used in training"


def of_nodes(
    source: NodeSource, node_ids: Any, notes: list[str], budget: int | None
) -> Labels | None:
    """Those of one type: from a table of their own, a column of the node table, or an array."""
    section, count = source.section, len(node_ids)
    if section.labels is not None or section.label_column is not None:
        job, advice = f"labelling {count:,} nodes", "leave out the labels"
        require_memory(job, _BYTES_A_NODE * count, advice, budget=budget)
    if source.labels:
        return _matched(source.labels, places_of(source.labels, node_ids, source, notes), count)
    if section.label_column is not None and section.labels is None:
        table, at = source.rows, source.rows.find(section.label_column)
        found = (
            _of_classes(table, at, section.classes)
            if section.classes
            else of_column(table, at, section.missing)
        )
        return found if len(table) == count else found.moved(np.arange(len(table)), count)
    given = _array_of(source)
    labels = None if given is None else labels_of_array(given, count)
    if given is not None and labels is None:
        if section.labels is not None:
            raise ValueError("labels must hold one label for each node, or be a table with ids")
        notes.append("ignored the labels: they are not one for each node")
    return labels


def of_rows(source: NodeSource) -> Labels | None:
    """Those that come from elsewhere, starting with the node table's rows."""
    if not (own := source.labels):
        given = _array_of(source)
        shape = (len(given),) if isinstance(given, list | tuple) else np.shape(given)
        return labels_of_array(given, max(shape[0], len(source.rows))) if shape else None
    rows = ids.as_text(source.numbered.node_ids()) if source.numbered else ids_of(source)
    return _matched(own, ids.places_in(ids_of(own), rows), len(rows))


def of_types(labelled: dict[str, Labels], spans: dict[str, range], nodes: int) -> Labels | None:
    """The types share their classes."""
    if len(spans) == 1 or not labelled:
        return next(iter(labelled.values()), None)
    first, *others = labelled.values()
    names = list(dict.fromkeys(c for labels in labelled.values() for c in labels.classes.tolist()))
    places, pairs = {name: at for at, name in enumerate(names)}, []
    for name, labels in labelled.items():
        rows, own = labels.matrix.nonzero()
        numbers = np.array([places[c] for c in labels.classes.tolist()], np.int64)
        pairs.append((rows + spans[name].start, numbers[own]))
    rows, numbers = np.hstack(pairs)
    classes = np.array(names, object) if others else first.classes
    return Labels.of_pairs(rows, numbers, nodes, classes, first.column)


def column_of(source: Source[LabelSection]) -> int:
    assert source.section.label_column is not None
    return source.rows.find(source.section.label_column)


def _array_of(source: NodeSource) -> Any:
    if is_path(given := source.section.labels):
        return np.array(read_features(Path(given).expanduser()))
    return source.numbered.labels if given is None and source.numbered else given


def of_column(
    table: Table, at: int, missing: dict[str, list[str]], mark: str | None = None
) -> Labels:
    """The `mark` between the labels of a cell is by default that of the column's format."""
    cells, nodes = table.text(at), np.arange(len(table))
    if (mark := mark or lists.FORMATS.get(table.format(at))) and len(cells):
        cells, nodes = lists.split_cells(cells, mark)
    (rows,), values = ids.number([cells], ordered=False)
    names = values.cast(TEXT).combine_chunks()
    none = [own.lower() + point for own in missing.get(table.names[at], ()) for point in ("", ".0")]
    names = names.filter(pc.invert(pc.is_in(pc.utf8_lower(names), pa.array(_UNLABELLED + none))))
    names = names.take(ids.natural_order(names))
    numbers = ids.places_in(values, names).astype(np.int64)[rows]
    if holds_numbers(table.columns[at]):
        names = names.cast(table.columns[at].type)
    classes, has = names.to_numpy(zero_copy_only=False), numbers >= 0
    found = Labels.of_pairs(nodes[has], numbers[has], len(table), classes, table.names[at])
    if table.decimal != "." and not mark and found.are_measurements():
        # Only the table knows whether 1.234 is a thousand.
        own = replace(table_of(table.source, [(table.names[at], names)]), decimal=table.decimal)
        return found._replace(classes=read_numbers(own, 0))
    return found


def _of_classes(table: Table, at: int, classes: list[str]) -> Labels:
    """Each row has the first of the classes that its cell is or lists, or none."""
    cells = table.text(at).combine_chunks().dictionary_encode()
    spellings = [cell.removesuffix(".0") for cell in cells.dictionary.to_pylist()]
    has = [
        {folded(item) for mark in lists.MARKS for item in [cell, *lists.items_of(cell, mark)]}
        for cell in spellings
    ]
    if absent := [name for name in classes if not any(folded(name) in items for items in has)]:
        raise ValueError(f"'classes': no cell of {quoted(table.names[at])} has {listed(absent)}")
    chosen = [next((name for name in classes if folded(name) in items), "") for items in has]
    column = pa.array(chosen, TEXT).take(cells.indices)
    return of_column(table_of(table.source, [(table.names[at], column)]), 0, {})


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
    table = table_of("labels", [("", given[~none])])
    values = table.text(0).unique()
    missing = {} if takes_na_as_a_value(values.to_pylist()) else {table.names[0]: ["NA"]}
    present = of_column(table, 0, missing, lists.mark_of_labels(values))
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


def places_of(
    source: Source[LabelSection], node_ids: Any, nodes: NodeSource, notes: list[str]
) -> np.ndarray:
    """The node of each row of a label table, or −1 if the row is dropped."""
    table, own = source.rows, ids_of(source)
    known = ids.as_text(node_ids) if isinstance(node_ids, np.ndarray) else node_ids
    if (unknown := (places := ids.places_in(own, known)) < 0).all():
        advice = option("id_column") if nodes.section.table is None else "its first column"
        raise ValueError(
            f"{table.source} labels no node of the graph: {advice} must hold the ids, and they "
            f"were read from {quoted(table.names[table.find(source.section.id_column or 1)])}"
        )
    if unknown.any():
        row, count = int(unknown.argmax()), counted(len(own.filter(unknown).unique()), "node")
        if nodes.section.unknown_nodes != "drop" and not nodes.is_cut:
            raise ValueError(
                f"{table.source} labels {count} that the graph lacks, such as "
                f"{quoted(own[row].as_py())} ({table.where(row)}): pass "
                f"{option('unknown_nodes', 'drop')}"
            )
        notes.append(f"dropped the labels of {count} that the graph lacks")
    return places


def _matched(source: Source[LabelSection], places: np.ndarray, count: int) -> Labels:
    """Row i labels the node places[i], unless that is −1."""
    column = source.rows.only(column_of(source)).without(np.flatnonzero(places < 0))
    return of_column(column, 0, source.section.missing).moved(places[places >= 0], count)

"""From a complete schema to a graph's contents: it numbers the nodes and attaches their data.

It guesses nothing, and works on chunks, so that the same steps serve tables in memory and on disk.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from crgnn.features.kinds import Kind
from crgnn.features.table_encoder import spread_vectors
from crgnn.graph import EdgeRows, NodeTypes, Split
from crgnn.graph.array_checks import checked_edges
from crgnn.graph.edge_rows import COLUMN
from crgnn.graph.relations import EdgeChunk
from crgnn.ingest import cutoff, dated_labels, edge_values, foreign_keys, labels
from crgnn.ingest.contents import Contents, NodeSet
from crgnn.ingest.feature_matrix import FeatureMatrix
from crgnn.ingest.guesses.id_columns import advice_on_unknown
from crgnn.ingest.guesses.node_columns import kinds_of
from crgnn.ingest.saved_choices import choices_of
from crgnn.ingest.sources import EdgeSource, Key, NodeSource, Sources, ids_of
from crgnn.ops.sparse import MAX_SIDE
from crgnn.tables import ids
from crgnn.tables.table import TEXT, Storage, Table, repeated
from crgnn.wording import ONE_TYPE, UNNAMED, counted, listed, option, quoted


@dataclass(eq=False)
class _Edges:
    """Those of one source, whose endpoints get their numbers type by type."""

    source: EdgeSource
    numbers: list[Any] = field(default_factory=lambda: [None, None])  # Each within its type.
    relation_names: list[str] = field(default_factory=list)
    relations: np.ndarray | None = None  # Each row's place among those names.

    def chunks(self) -> Iterator[tuple[slice, Table | None]]:
        if self.source.table is None:
            return iter([(slice(None), None)])
        return ((slice(at, at + len(own)), own) for at, own in self.source.table.chunks())


Endpoints = list[tuple[_Edges, int]]  # Each with its side: 0 for the sources, 1 for the targets.


def build(sources: Sources) -> Contents:
    """It takes the edge tables out of the `sources`, so that they go once they have been read."""
    choices = choices_of(sources)
    keys = (foreign_keys.edges_of(name, own) for name, own in sources.nodes.items())
    edges = [_Edges(source) for own in (sources.edges, *keys) for source in own]
    sources.edges = []
    for table, side in product(edges, (0, 1)):
        if later := sources.nodes[table.source.key[2 * side]].later_ids:
            cutoff.drop_edges_to(later, table.source, side)
    types, labelled, dated = dict[str, NodeSet](), {}, []
    for name, source in sources.nodes.items():
        own = [(e, side) for e in edges for side in (0, 1) if e.source.key[2 * side] == name]
        with source.naming():
            types[name] = _nodes(source, own, sources.storage)
            budget = sources.storage.budget if sources.storage else None
            if dated_labels.are_dated(source):
                first = sum(own.count for own in types.values()) - types[name].count
                dated.append(dated_labels.read(source, name, types[name].ids, first, sources))
            elif (found := labels.of_nodes(source, types[name].ids, source.notes, budget)) and (
                len(found.classes) or len(sources.nodes) == 1
            ):
                labelled[name] = found
                source.notes.append(found.describe())
        if point := _common_point(source, own):
            types[name].ids = pc.binary_join_element_wise(
                types[name].ids, *pa.array([point, ""], TEXT)
            )
    if dated[1:]:
        raise ValueError(
            f"only one type may have dated labels, not {listed([d.type for d in dated])}"
        )
    notes = sources.all_notes()
    if (total := sum(own.count for own in types.values())) > MAX_SIDE:
        raise ValueError(f"a graph has at most {MAX_SIDE:,} nodes, not {total:,}")
    firsts = accumulate((own.count for own in types.values()), initial=0)
    spans = {name: range(at, at + own.count) for (name, own), at in zip(types.items(), firsts)}  # noqa: B905
    relations = _name_relations(edges, sources.storage)
    weighted = [own for own in edges if edge_values.has_weights(own.source)]
    keys_with_weights = {own.source.key for own in weighted}
    if plain := [e for e in edges if e.source.key in keys_with_weights and e not in weighted]:
        names = listed([own.source.rows.source for own in plain])
        notes.append(f"the edges of {names} have no weights, and weigh 1")
    return Contents(
        types,
        edges=_edge_chunks(edges, spans, relations, bool(weighted)),
        directed=sources.directed,
        repeated=sources.repeated,
        relations=relations,
        rows=_edge_rows(edges, spans, relations, sources.storage),
        node_times=_node_times(sources.nodes, spans),
        labels=labels.of_types(labelled, spans, total),
        split=_split(sources, spans),
        bipartite_sets=sources.bipartite_sets or _bipartite_sets(edges, spans, notes),
        notes=notes,
        schema=choices,
        label_rows=dated[0] if dated else None,
    )


def _nodes(source: NodeSource, endpoints: Endpoints, storage: Storage | None) -> NodeSet:
    section, numbered, table = source.section, source.numbered, source.table
    matrix = FeatureMatrix.of(source, storage.budget if storage else None)
    if numbered:
        found: Any = numbered.node_ids(matrix.rows if matrix else None)
    else:
        found = _number(source, endpoints, matrix, storage)
    if matrix and matrix.rows != len(found):
        raise ValueError(
            f"{matrix.name} has {matrix.rows:,} rows, and the graph has {len(found):,} nodes"
        )
    if matrix and section.features is not None:
        order = "in node order" if numbered or table is not None else "row i for the id i"
        source.notes.append(
            f"features: {matrix.name}, {matrix.rows:,} x {matrix.columns:,}, {order}"
        )
    kinds: dict[int, Kind] = {}
    if table is not None:
        table, kinds = spread_vectors(table, {} if source.fitted else kinds_of(table, section))
        gaps = (repeated(pa.scalar(None, c.type), len(found) - len(table)) for c in table.columns)
        columns = zip(table.columns, gaps, strict=True)  # For the nodes that were added.
        table = replace(
            table, columns=[pa.chunked_array(a.chunks + b.chunks, a.type) for a, b in columns]
        )
    return NodeSet(found, table, kinds, matrix, source.fitted, source.naming)


def _number(
    source: NodeSource, endpoints: Endpoints, matrix: FeatureMatrix | None, storage: Storage | None
) -> pa.ChunkedArray:
    """The ids: in the node table's order, then sorted, and never in the order of the edges."""
    columns, origins, known = [], [], ids.NO_IDS
    for edges, side in endpoints:
        with edges.source.naming():
            columns.append(ids.id_cells(edges.source.rows, at := edges.source.endpoints[side]))
        origins.append(edges.source.rows.columns[at].type)
    if source.table is not None:
        known = ids_of(source)
    elif matrix:
        known = pa.chunked_array([np.arange(matrix.rows)])
    numbers, added = ids.number(columns, storage, known)
    for (edges, side), own in zip(endpoints, numbers, strict=True):
        edges.numbers[side] = own
    if len(added) and matrix and source.table is None:
        raise ValueError(
            f"{matrix.name} has the rows 0 to {matrix.rows - 1}, and the id "
            f"{quoted(added[0].as_py())} is not one of them: list the ids of its rows in a table, "
            f"and pass that as {option('nodes')}"
        )
    if source.table is not None:
        if len(added) and not _admits_unknown(source, endpoints, len(added)):
            added = ids.NO_IDS
        column = source.section.id_column
        own = known if column is None else source.table.columns[source.table.find(column)]
        origins = [own.type, *(origins if len(added) else [])]
    name = source.table.source if source.table is not None else endpoints[0][0].source.rows.source
    parts = [ids.in_given_type(own, origins, name) for own in (known, added)]
    found = pa.chunked_array(parts[0].chunks + parts[1].chunks, parts[0].type)
    as_typed = any(edges.source.section.odd_ids == "keep" for edges, _ in endpoints)
    source.notes += ids.describe_oddities(found, as_typed) if len(added) else []
    return found


def _common_point(source: NodeSource, endpoints: Endpoints) -> str:
    """The .0 of ids that have one in every column. They get it back, to stay as they were typed."""
    if source.numbered:
        return ""
    points = {e.source.pointed.get(e.source.endpoints[side], "") for e, side in endpoints}
    points |= {"".join(source.pointed.values())} if source.table is not None else set()
    return points.pop() if len(points) == 1 else ""


def _admits_unknown(source: NodeSource, endpoints: Endpoints, count: int) -> bool:
    """Applies the schema's rule to the ids that the edges have and the node table lacks."""
    table, rule = source.rows, source.section.unknown_nodes or "error"
    affected, are_all, example = 0, True, ""
    for edges in dict.fromkeys(edges for edges, _ in endpoints):
        sides = [side for own, side in endpoints if own is edges]
        for rows, _ in edges.chunks():
            unknown = np.stack([edges.numbers[side][rows] >= len(table) for side in sides], axis=1)
            affected = affected + int(unknown.any(axis=1).sum())
            are_all = are_all and bool(unknown.all())
            if not example and unknown.any():
                row, at = np.argwhere(unknown)[0] + [rows.start, 0]
                cell = edges.source.rows.columns[edges.source.endpoints[sides[at]]][row].as_py()
                example = f"{quoted(cell)} ({edges.source.where(row, sides[at])})"
    if rule == "error" or are_all:
        cells = [own.source.rows.columns[own.source.endpoints[side]] for own, side in endpoints]
        raise ValueError(
            f"{table.source} lacks {counted(count, 'node')}, on {counted(affected, 'edge')}, such "
            f"as {example}: {advice_on_unknown(source, cells, are_all)}"
        )
    lacking = f"{counted(count, 'node')} that {table.source} lacks"
    dropped = f"dropped {counted(affected, 'edge')} to {lacking}"
    source.notes.append(dropped if rule == "drop" else f"added {lacking}, with missing values")
    return rule == "add"


def _name_relations(edges: list[_Edges], storage: Storage | None) -> list[Key]:
    """Sorted within a table, since the order of its rows must not change the graph."""
    names: dict[Key, set[str]] = defaultdict(set)
    for own in edges:
        own.relation_names = [own.source.key[1]]
        if (at := own.source.find("relation")) is not None:
            with own.source.naming():
                cells = ids.text_cells(own.source.rows, at)
            (own.relations,), found = ids.number([cells], storage)
            own.relation_names = [name or UNNAMED for name in found.to_pylist()]
        names[own.source.key].update(own.relation_names)
    keys = list(dict.fromkeys((k[0], name, k[2]) for k in names for name in sorted(names[k])))
    is_plain = all(own.relations is None for own in edges) and keys == [
        (ONE_TYPE, UNNAMED, ONE_TYPE)
    ]
    return [] if is_plain else keys


def _pairs(
    edges: _Edges, spans: dict[str, range], with_dislikes: bool = False
) -> Iterator[tuple[slice, Any, Any, EdgeChunk]]:
    """Each chunk's rows and table, those of them that are edges, and their endpoints."""
    source, own = edges.source, [spans[name] for name in edges.source.key[::2]]
    for rows, chunk in edges.chunks():
        kept: Any = slice(None)
        if source.numbered:
            given = source.numbered.edges, source.numbered.weights, max(map(len, own))
            *pair, weights, _ = checked_edges(*given)
        else:
            pair, weights = [numbers[rows] for numbers in edges.numbers], None
            is_edge = (pair[0] < len(own[0])) & (pair[1] < len(own[1]))  # Or it is dropped.
            is_edge &= chunk is None or source.are_edges(chunk)
            is_edge &= chunk is None or with_dislikes or source.are_liked(chunk)
            kept = kept if is_edge.all() else is_edge
        sources, targets = (
            numbers[kept] + span.start if span.start else numbers[kept]
            for numbers, span in zip(pair, own, strict=True)
        )
        yield rows, chunk, kept, EdgeChunk(sources, targets, weights)


def _edge_chunks(
    edges: list[_Edges], spans: dict[str, range], keys: list[Key], weighted: bool
) -> Iterator[EdgeChunk]:
    places = {key: at for at, key in enumerate(keys)}
    while edges:
        source = (own := edges.pop(0)).source
        numbers = [places.get((source.key[0], n, source.key[2]), 0) for n in own.relation_names]
        with source.naming():
            for rows, table, kept, chunk in _pairs(own, spans):
                count, weights = len(chunk.sources), chunk.weights
                if (at := source.find("weight")) is not None:
                    weights = edge_values.read_weights(table, at)[kept]
                if weighted and weights is None:
                    weights = np.ones(count, np.float32)
                named = (
                    np.zeros(count, np.int8) if own.relations is None else own.relations[rows][kept]
                )
                relations = np.array(numbers, np.int32)[named] if keys else None
                yield chunk._replace(weights=weights, relations=relations)


def _edge_rows(
    edges: list[_Edges], spans: dict[str, range], keys: list[Key], storage: Storage | None
) -> tuple[EdgeRows, ...]:
    """Of every relation, or of none if the tables hold nothing but edges."""
    if not any(edge_values.has_values(own.source) for own in edges):
        return ()
    parts: dict[Key, list[pa.Table]] = {key: [] for key in keys or [edges[0].source.key]}
    dated, of_keys = set[Key](), set[Key]()
    for own in edges:
        source = own.source
        named = [(source.key[0], name, source.key[2]) for name in own.relation_names]
        with source.naming():
            dated.update(named if edge_values.has_dates(source) else ())
            of_keys.update(named if source.of_keys else ())
            pieces = _by_relation(own, spans, numbers := list[int]())
            held = storage.hold(pieces) if storage else list(pieces)
        for at, piece in zip(numbers, held, strict=True):
            parts[named[at]].append(pa.table(piece.columns, piece.names))
    return tuple(
        EdgeRows(key, _stacked(own), key in dated, key in of_keys) for key, own in parts.items()
    )


def _by_relation(edges: _Edges, spans: dict[str, range], numbers: list[int]) -> Iterator[Table]:
    """Parsed pieces of one relation each, whose number it adds to the list."""
    for rows, table, kept, chunk in _pairs(edges, spans, with_dislikes=True):
        cells = edge_values.row_cells(edges.source, table, kept, chunk)
        sizes = [len(cells)]
        if edges.relations is not None:
            named = edges.relations[rows][kept]
            cells = cells.take(named.argsort(kind="stable"))
            sizes = np.bincount(named, minlength=len(edges.relation_names)).tolist()
        for at, (size, end) in enumerate(zip(sizes, accumulate(sizes), strict=True)):
            if size or not rows.start:
                numbers.append(at)
                yield Table("", cells[end - size : end].columns, cells.column_names)


def _stacked(parts: list[pa.Table]) -> pa.Table:
    try:
        return pa.concat_tables(parts, promote_options="default")
    except pa.ArrowException:
        kinds = {(own.name, own.type) for part in parts for own in part.schema}
        name = Counter(name for name, _ in kinds).most_common(1)[0][0].removeprefix(COLUMN)
        raise ValueError(
            f"the column {quoted(name)} holds other kinds of values in one edge table than in the "
            f"next: leave it out with {option('ignore_edge_columns', name)}"
        ) from None


def _node_times(nodes: dict[str, NodeSource], spans: dict[str, range]) -> np.ndarray | None:
    if not (dated := {n: own for n, own in nodes.items() if own.section.time_column is not None}):
        return None
    times = np.full(sum(map(len, spans.values())), -np.inf)
    for name, source in dated.items():
        with source.naming():
            for start, chunk in source.rows.chunks():
                times[spans[name].start + start :][: len(chunk)] = edge_values.read_times(
                    source, chunk
                )
    return times


def _bipartite_sets(
    edges: list[_Edges], spans: dict[str, range], notes: list[str]
) -> NodeTypes | None:
    """Those that the schema names, if the sources and the targets do share no node."""
    names = edges[0].source.section.bipartite
    if not names or len(spans) > 1 or any(own.relations is not None for own in edges):
        return None
    is_endpoint = np.zeros((2, sum(map(len, spans.values()))), bool)
    for *_, chunk in (chunk for own in edges for chunk in _pairs(own, spans, with_dislikes=True)):
        is_endpoint[0, chunk.sources] = is_endpoint[1, chunk.targets] = True
    advice = option("types", ",".join(names))
    if is_endpoint.all(axis=0).any():
        return None
    if not is_endpoint.any(axis=0).all():
        notes.append(
            "the two columns share no id, but a node without edges could be in either set: "
            f"{advice} and a node table for each type tell them apart"
        )
        return None
    notes.append(
        f"the two columns share no id, so they are the bipartite sets {listed(names)}; {advice} "
        "also gives each its own features, and the files a type column"
    )
    return NodeTypes(names, is_endpoint[1].astype(np.int32))


def _split(sources: Sources, spans: dict[str, range]) -> Split | None:
    splits = [
        [part + spans[name].start for part in Split.checked(own.numbered.split, len(spans[name]))]
        for name, own in sources.nodes.items()
        if own.numbered and own.numbered.split is not None
    ]
    return Split(*map(np.hstack, zip(*splits, strict=True))) if splits else None

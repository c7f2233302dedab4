"""What vectors and models were made from, as samples that `tasks/leaks.py` checks.

Nodes and edges are sampled by the hashes of their ids, so two graphs' samples can be compared.
Files store these hashes, so they must never change.
"""

import base64
import warnings
import weakref
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from crgnn.features.columns import Category, Number, Text
from crgnn.features.feature_pipeline import FeaturePipeline
from crgnn.features.node_table import encoded_for, encoder_of
from crgnn.features.row_summaries import RowSummaries
from crgnn.features.sentences import Sentences
from crgnn.features.table_encoder import TableEncoder
from crgnn.graph import Graph
from crgnn.graph.matrices import as_dense
from crgnn.graph.stored_edges import Rows
from crgnn.io.stored_json import reading, validated
from crgnn.io.vector_records import origins_in
from crgnn.runtime.paging import fetched, joined
from crgnn.runtime.row_blocks import row_blocks, sampled_rows
from crgnn.tables.ids import as_text, canonical
from crgnn.tables.lists import vector_name

EVERY_HASH = 2**64 - 1
EMPTY, RARE, COMMONEST = 0, 1, 2  # Codes. The other values follow, by falling frequency.
_EDGES, _COLUMNS, _VALUES = 1 << 13, 128, 100  # The most that are kept.
# Of each type: an eighth of its nodes within these limits, but fewer the more columns it has.
_NODES, _MOST_NODES, _FEW_COLUMNS, _NODES_WITHOUT_COLUMNS = 1 << 13, 1 << 16, 16, 1 << 8
_GAP = 1e30  # Stands for an empty cell, and swallows the value that filled it in.
_LONGEST_UNPACKED = 1 << 26

_of_arrays: dict[int, list["Origin | None"]] = {}


@dataclass(frozen=True)
class NodeSample:
    """Some nodes of one type, and which of them share a value. It holds no value."""

    columns: list[str]  # All that were read of the node table.
    coded: list[tuple[str, str]]  # By kind and name: a column, edge column, matrix or relation.
    packed_ids: str
    packed_codes: str

    def __post_init__(self) -> None:
        self.unpacked()

    def unpacked(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids' `short` hashes, and a row of codes for each of `coded`."""
        ids = _unpacked(self.packed_ids, "<u4")
        return ids, _unpacked(self.packed_codes, "u1").reshape(len(self.coded), len(ids))


@dataclass(frozen=True)
class Origin:
    """One graph, as far as a model read it."""

    nodes: dict[str, NodeSample]  # By type.
    shares_ids: bool  # Whether types do, so that an edge's hash depends on them too.
    limit: int  # The sample has every edge whose hash is at most this, once for each relation.
    packed_edges: str
    total: int  # Of all the edges' hashes.

    def __post_init__(self) -> None:
        if not 0 <= self.limit <= EVERY_HASH or (self.edges > self.limit).any():
            raise ValueError("its sample of edges does not fit its 'limit'")

    @property
    def edges(self) -> np.ndarray:
        """Sorted."""
        return _unpacked(self.packed_edges, "<u8")

    @classmethod
    def of(cls, graph: Graph, reader: FeaturePipeline | None, among: Any = None) -> Self:
        """Without a `reader`, of all its features. `among` are the only nodes to sample.

        If the graph is a worker's part, every worker must call it, and all get the same.
        """
        hashes, types = id_hashes(graph), graph.node_types
        shares_ids = types.several and not np.diff(np.sort(hashes)).all()
        limit = _limit(_EDGES, graph.topology.entries // (1 if graph.directed else 2))
        edges, total = edge_sample(graph, node_keys(graph, hashes, shares_ids), limit)
        read = {n: d for n, d in graph.node_data.by_type.items() if not reader or reader.reads(n)}
        widths = [read[name].width if name in read else 0 for name in types.names]
        of_rows = [_summaries_read(graph, name, reader) for name in types.names]
        sizes = (
            w + (len(own.directions) if own else 0) for w, own in zip(widths, of_rows, strict=True)
        )
        chosen = [_chosen(graph, at, width, hashes, among) for at, width in enumerate(sizes)]
        linked = np.split(np.arange(sum(map(len, chosen))), np.cumsum([*map(len, chosen)]))
        neighbours, nodes = _neighbours(graph, np.concatenate(chosen), hashes), {}
        for at, (name, own) in enumerate(zip(types.names, chosen, strict=True)):
            x, encoder = np.empty((len(own), 0)), None
            if widths[at] and len(own):
                x, encoder = _features(graph, at, own, reader)
            views = _edge_columns(graph, own, of_rows[at])
            coded, codes = _coded(x, encoder, views, neighbours[linked[at]], graph)
            names = dict.fromkeys(vector_name(c.name) for c in (encoder.columns if encoder else ()))
            nodes[name] = NodeSample([*names], coded, _packed(short(hashes[own])), _packed(codes))
        return cls(nodes, bool(shares_ids), limit, _packed(edges), total)


def remember(z: Any, origins: list[Origin | None]) -> Any:
    """An array has no room for them, so they are kept for as long as it lives."""
    _of_arrays[id(z)] = origins
    weakref.finalize(z, _of_arrays.pop, id(z), None)
    return z


def origins_of(z: Any) -> list[Origin | None]:
    """The embedded graph, and then the model's if that was another. None is one not recorded."""
    return _of_arrays.get(id(z), [None])


def recorded_in(path: Path, record: bytes | None) -> list[Origin | None]:
    """Those of a file of vectors. `record` is a Parquet file's own."""
    with reading(path):
        return validated(list[Origin | None], origins_in(path, record) or [None], "origins")


def id_hashes(graph: Graph) -> np.ndarray:
    """Of every node's id as text, so that 7 and "7" are alike."""
    ids = graph.ids
    hashes = np.empty(len(ids), np.uint64)
    for rows in row_blocks(len(ids), 256):
        hashes[rows] = _text_hashes(as_text(ids[rows]))
    return graph.topology.partition.whole(hashes.view(np.int64)).view(np.uint64)


def short(hashes: np.ndarray) -> np.ndarray:
    """Without the high bits, by which nodes are sampled."""
    return (hashes >> np.uint64(1)).astype(np.uint32)


def node_keys(graph: Graph, hashes: np.ndarray, by_type: bool) -> np.ndarray:
    """An edge's hash is the product of its endpoints' keys, whatever its direction."""
    if not by_type:
        return hashes
    types = graph.node_types
    return hashes * _text_hashes(as_text(np.array(types.names, object)))[types.numbers]


def edge_sample(graph: Graph, keys: np.ndarray, limit: int) -> tuple[np.ndarray, int]:
    """The edges' hashes up to the limit, and the sum of them all."""
    kept, total = [np.empty(0, np.uint64)], 0
    for sources, targets, _ in _edge_blocks(graph):
        hashes = keys[sources] * keys[targets]
        kept.append(hashes[hashes <= limit])
        total += int(hashes.sum())
    found = graph.topology.partition.workers.of_each((np.concatenate(kept), total))
    samples, totals = zip(*found, strict=True)
    return np.sort(np.concatenate(samples)), sum(totals) & EVERY_HASH


def _edge_blocks(graph: Graph) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """Each edge once, by its endpoints and the number of its relation."""
    topology: Any = graph.topology
    if topology.is_stored:
        blocks = topology.stored.blocks
    elif _has_relations(graph):
        yield from ((r.edges.row, r.edges.col, at) for at, r in enumerate(graph.relations))
        return
    else:
        blocks = Rows(0, topology.incoming.indptr, topology.incoming.indices).blocks()
    for rows, columns, _, kinds in map(Rows.entries, blocks):
        if kinds is not None:
            once = kinds % 2 == 0
            yield columns[once], rows[once], kinds[once] // 2
        else:
            once = slice(None) if graph.directed else np.flatnonzero(columns < rows)
            yield columns[once], rows[once], 0


def _has_relations(graph: Graph) -> bool:
    return graph.node_types.several or (not graph.bipartite_sets and len(graph.relations) > 1)


def _limit(wanted: int, count: int) -> int:
    return EVERY_HASH * wanted // max(count, wanted)


def _chosen(graph: Graph, at: int, width: int, hashes: np.ndarray, among: Any) -> np.ndarray:
    types = graph.node_types
    if among is not None:
        among = among[types.numbers[among] == at]
        return np.sort(among[sampled_rows(len(among), _NODES)])
    width += len(graph.relations) if _has_relations(graph) else 0
    most = min(max(types.counts[at] // 8, _NODES), _MOST_NODES) * _FEW_COLUMNS
    most = most // min(max(width, _FEW_COLUMNS), _COLUMNS) if width else _NODES_WITHOUT_COLUMNS
    return np.flatnonzero((hashes <= _limit(most, types.counts[at])) & (types.numbers == at))


def _neighbours(graph: Graph, nodes: np.ndarray, hashes: np.ndarray) -> sp.csr_array:
    """Nodes × relations: a number for each set of neighbours, since a key column is such a set."""
    if not _has_relations(graph):
        return sp.csr_array((len(nodes), 0))
    sums, places = sp.csr_array((len(nodes), len(graph.relations))), np.zeros(len(hashes), np.int32)
    places[nodes] = 1 + np.arange(len(nodes))
    for *endpoints, relations in _edge_blocks(graph):
        for own, others in (endpoints, endpoints[::-1]):
            at = np.flatnonzero(places[own])
            cells = places[own[at]] - 1, np.broadcast_to(relations, len(own))[at]
            sums += sp.csr_array(((hashes[others[at]] >> 40) + 1.0, cells), sums.shape)
    return sp.csr_array(sum(graph.topology.partition.workers.of_each(sums)))


def _features(
    graph: Graph, at: int, nodes: np.ndarray, reader: FeaturePipeline | None
) -> tuple[Any, TableEncoder | None]:
    """Those that are read of some nodes of one type, and what made them of a table."""
    types = graph.node_types
    data, rules = graph.node_data.of(types.names[at]), reader and reader.rules_for(types.names[at])
    encoder = rules.table_encoder if rules else encoder_of(data)
    rows = np.searchsorted(types.members(types.names[at]), nodes) if types.several else nodes
    partition = graph.topology.partition.within(sum(types.counts[:at]), types.counts[at])
    rows = partition.among(rows)[1]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # They were said.
        x = fetched(encoded_for(data, encoder, graph.run.alone()).features, rows)
    return joined(partition.workers.of_each(x)), encoder


def _summaries_read(graph: Graph, name: str, reader: FeaturePipeline | None) -> RowSummaries | None:
    if reader is None:
        return RowSummaries.fit(graph, name)
    return reader.rows.summaries_of(name) if reader.rows else None


def _edge_columns(
    graph: Graph, nodes: np.ndarray, summaries: RowSummaries | None
) -> list[tuple[str, np.ndarray]]:
    """By column: what the nodes' rows have in each direction and in any, such as a fraud flag."""
    if summaries is None:
        return []
    found, views = summaries.at(graph, nodes).astype(float), defaultdict(list)
    mixed: dict[tuple[int, str], Any] = defaultdict(float)
    for (own, summary), x in zip(summaries.summaries, found.T, strict=True):
        value = own.value_of(summary)
        if value and not summary.decay and summary.statistic in ("mean", "min", "max"):
            views[value, summary.statistic].append(x)
            if value.category is not None:  # A share shows whether all or any rows have it.
                views[value, "min"].append(np.floor(x))
                views[value, "max"].append(np.ceil(x))
                mixed[id(own), value.column] += (1 + own.values.index(value)) * x
    for (_, statistic), each in views.items():
        if statistic != "mean" and len(each) > 1:
            each.append((np.fmin if statistic == "min" else np.fmax).reduce(each))
    named = [(value.column, x) for (value, _), each in views.items() for x in each]
    named += [(column, x) for (_, column), x in mixed.items()]
    return [(column, np.nan_to_num(x, nan=_GAP)) for column, x in named]


def _coded(
    x: Any,
    encoder: TableEncoder | None,
    views: list[tuple[str, np.ndarray]],
    neighbours: sp.csr_array,
    graph: Graph,
) -> tuple[list[tuple[str, str]], np.ndarray]:
    """The names and codes of the columns that divide the nodes most evenly, as classes would."""
    names, is_word, mixing = _as_columns(encoder, x.shape[1])
    names += [("edge column", name) for name, _ in views]
    is_word, first_relation = is_word + [False] * len(views), len(names)
    names += [("relation", str(graph.relations[at])) for at in range(neighbours.shape[1])]
    if not names or x.shape[0] < 2:
        return [], np.empty(0, np.uint8)
    of_rows = [own[None] for _, own in views]
    values: Any = joined([(x @ mixing).T, *of_rows, *[neighbours.T] * bool(neighbours.shape[1])])
    order = np.argsort(_mixed(np.arange(x.shape[0], dtype=np.uint64)))  # Rows may be in classes.
    differing = np.ravel((values[:, order[1:]] != values[:, order[:-1]]).sum(axis=1))
    parts = Counter(names)  # A table's own columns come before words and a matrix's elements.
    is_part = [name[0] == "matrix" or parts[name] > 1 for name in names]
    best = np.lexsort((np.abs(differing / (x.shape[0] - 1) - 0.5), is_part))[:_COLUMNS]
    found = {}
    for at, own in zip(np.sort(best).tolist(), as_dense(values[np.sort(best)]), strict=True):
        if at >= first_relation:
            own = np.where(own == 0, _GAP, own)
        elif is_word[at]:
            own = np.sign(own)
        distinct, numbers, counts = np.unique(own, return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[: min(_VALUES, np.sum(counts > 1))]
        codes = np.full(len(distinct), RARE, np.uint8)
        codes[commonest] = COMMONEST + np.arange(len(commonest))
        codes[distinct > _GAP / 2] = EMPTY
        if np.ptp(codes):
            found[at] = codes[numbers]
    return [names[at] for at in found], np.array([*found.values()], np.uint8)


def _as_columns(
    encoder: TableEncoder | None, width: int
) -> tuple[list[tuple[str, str]], list[bool], sp.csr_array]:
    """A matrix that makes one column of a category's features, or of a number's and its gaps."""
    names, is_word, first = list[tuple[str, str]](), list[bool](), 0
    weights, places = np.zeros(width), np.zeros(width, int)
    for column in encoder.columns if encoder else ():
        own, count = slice(first, first := first + column.width), 1
        if isinstance(column, Category):
            weights[own] = [at if c else _GAP for at, c in enumerate(column.categories, 1)]
        elif isinstance(column, Number):
            weights[own] = [1, _GAP][: column.width]
        elif isinstance(column, Sentences):
            continue
        else:
            weights[own], count = 1, column.width
        places[own] = len(names) + np.arange(count)
        names += [("column", vector_name(column.name))] * count
        is_word += [isinstance(column, Text)] * count
    rest = np.arange(width - (first := encoder.width if encoder else 0))
    weights[first:], places[first:] = 1, len(names) + rest
    names += [("matrix", str(at + 1)) for at in rest]
    used = np.flatnonzero(weights)
    mixing = sp.csr_array((weights[used], (used, places[used])), (width, len(names)))
    return names, is_word + [False] * len(rest), mixing


def _text_hashes(texts: pa.Array) -> np.ndarray:
    """Odd numbers: a sum over each text's bytes, each of which is mixed with its place."""
    if not len(texts):
        return np.empty(0, np.uint64)
    texts = canonical(texts).cast(pa.large_string())
    ends = np.frombuffer(texts.buffers()[1], np.int64)[texts.offset :][: len(texts) + 1]
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[ends[0] : ends[-1]]
    places = np.arange(ends[0], ends[-1]) - ends[:-1].repeat(np.diff(ends))
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(_mixed((places << 8 | data).view(np.uint64)), out=sums[1:])
    return _mixed(np.diff(sums[ends - ends[0]])) | np.uint64(1)


def _mixed(x: np.ndarray) -> np.ndarray:
    """SplitMix64."""
    x = x + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return x


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.tobytes(), 1)).decode()


def _unpacked(text: str, dtype: str) -> np.ndarray:
    try:
        data = zlib.decompressobj().decompress(base64.b64decode(text), _LONGEST_UNPACKED)
    except zlib.error:
        raise ValueError("a sample cannot be unpacked") from None
    return np.frombuffer(data, dtype)

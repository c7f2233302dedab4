"""What each cluster is: its size, its most central members, and what sets it apart."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.special import rel_entr

from crgnn.features.columns import Column, Text
from crgnn.features.node_table import NodeTable, encoded_for, encoder_of
from crgnn.features.row_summaries import RowSummaries
from crgnn.features.sentences import Sentences
from crgnn.graph import Graph
from crgnn.ingest.node_names import find_names
from crgnn.runtime.row_blocks import row_blocks
from crgnn.tasks.prediction.reasons import NO_REASON, Feature, features_of
from crgnn.tasks.prediction.tree_columns import summary_features
from crgnn.tasks.task_nodes import TaskNodes

_MEMBERS, _TRAITS, _FLAGS_OF_A_COLUMN = 5, 5, 3
# Nats, beyond the logarithm of the number of traits that were tried. Chance seldom gives that much.
_EVIDENCE = 5
_LEAST_SHARE = 0.1  # Of the first trait's evidence.


class ClusterDescription(NamedTuple):
    """One cluster, in words.

    Attributes:
        cluster: Its number.
        size: How many nodes it has.
        central: The names, or else the ids, of up to five of its most central members.
        traits: What sets it apart: up to three labels, then up to five traits of the columns.
    """

    cluster: int
    size: int
    central: list[str]
    traits: list[str]

    @property
    def reasons(self) -> str:
        """The traits as one text."""
        return "; ".join(self.traits) or NO_REASON


class _Trait(NamedTuple):
    cluster: int
    evidence: float  # The log-likelihood ratio against the cluster being like the rest.
    source: str
    is_flag: bool
    phrase: str


def describe(z: np.ndarray, nodes: TaskNodes, clusters: np.ndarray) -> list[ClusterDescription]:
    """`z` and `clusters` have a row for each of the nodes. Empty clusters are left out."""
    sizes = np.bincount(clusters)
    by_labels = _strongest(_label_traits(nodes, clusters))
    by_columns = _strongest(
        trait for among, *table in _tables(nodes) for trait in _traits(clusters[among], *table)
    )
    ranked, starts = _by_centrality(z, nodes, clusters), sizes.cumsum() - sizes
    first = ranked[np.arange(len(ranked)) - starts.repeat(sizes) < _MEMBERS]
    central = np.split(_captions(nodes, first), np.minimum(sizes, _MEMBERS).cumsum())
    return [
        ClusterDescription(at, int(sizes[at]), [*central[at]], by_labels[at] + by_columns[at])
        for at in np.flatnonzero(sizes).tolist()
    ]


def names_of(graph: Graph, nodes: np.ndarray) -> list[str]:
    """From a node table's column of names or titles. Empty where there is none."""
    names, types = np.full(len(nodes), "", object), graph.node_types
    for type_name, own in graph.node_data.by_type.items():
        if not isinstance(own, NodeTable):
            continue
        table, members = own.cells, types.members(type_name)
        readable = (at for at in range(len(table.columns)) if not table.is_opaque(at))
        if (at := find_names(table.names, readable, type_name * types.several)) is not None:
            among = np.isin(nodes, members)
            names[among] = table.text(at).take(np.searchsorted(members, nodes[among])).to_pylist()
    return names.tolist()


def _captions(nodes: TaskNodes, rows: np.ndarray) -> np.ndarray:
    if not (graph := nodes.graph):
        return np.array([*map(str, nodes.keys()["id"][rows])], object)
    numbers, types = nodes.numbers[rows], graph.node_types
    ids = [*map(str, graph.ids[numbers])]
    if types.several and nodes.type is None:
        ids = [f"{kind} {own}" for kind, own in zip(types.take(numbers).of_nodes, ids, strict=True)]
    names = names_of(graph, numbers)
    return np.array(
        [(name or "").strip() or own for name, own in zip(names, ids, strict=True)], object
    )


def _by_centrality(z: np.ndarray, nodes: TaskNodes, clusters: np.ndarray) -> np.ndarray:
    """The rows by cluster, and then by their edges inside it.

    The nodes of one type may have none. The half that is nearest to the cluster's mean then comes
    first, by degree, since the very nearest are mostly nodes that nobody knows.
    """
    sizes, count = np.bincount(clusters), len(clusters)
    shares = (1 / sizes[clusters]).astype(np.float32)
    means = sp.csr_array((shares, (clusters, np.arange(count)))) @ z
    distances = np.concatenate(
        [np.linalg.norm(z[rows] - means[clusters[rows]], axis=1) for rows in row_blocks(*z.shape)]
    )
    order = np.lexsort((distances, clusters))
    if not nodes.graph:
        return order
    is_near = order.argsort() < (sizes.cumsum() - sizes / 2)[clusters]
    edges, numbers = nodes.graph.topology.undirected, np.full(nodes.graph.num_nodes, -1, np.int32)
    numbers[nodes.numbers], degrees = clusters, np.diff(edges.indptr)
    is_inside = numbers.repeat(degrees) == numbers[edges.indices]
    inside = sp.csr_array((is_inside, edges.indices, edges.indptr), edges.shape).sum(axis=1)
    return np.lexsort((distances, -nodes.rows(degrees) * is_near, -nodes.rows(inside), clusters))


def _label_traits(nodes: TaskNodes, clusters: np.ndarray) -> Iterator[_Trait]:
    if labels := nodes.labels:
        known, name = np.flatnonzero(np.diff(labels.matrix.indptr)), labels.column or "label"
        flags = [Feature(name, f"{name} is {own}", "flag") for own in labels.classes]
        least = _EVIDENCE + math.log(len(flags))
        yield from _common_flags(clusters[known], labels.matrix[known], flags, least, " labelled")


def _tables(nodes: TaskNodes) -> Iterator[tuple[np.ndarray, Any, list[Feature]]]:
    """Some of the nodes, a matrix of what is known of those, and how to speak of its columns."""
    if not (graph := nodes.graph):
        return
    types, everyone = graph.node_types, np.arange(len(nodes.numbers))
    kinds = types.numbers[nodes.numbers]
    if np.ptp(kinds):
        flags = [Feature("type", f"type is {name}", "flag") for name in types.names]
        yield everyone, sp.csr_array((np.ones(len(kinds)), (everyone, kinds))), flags
    for kind in np.unique(kinds):
        among, name = np.flatnonzero(kinds == kind), types.names[kind]
        own = nodes.numbers[among]
        if (data := graph.node_data.of(name)).width:
            x, features = _columns(data, graph)
            yield among, x[types.members(name).searchsorted(own)], features
        if rows := RowSummaries.fit(graph, name):
            yield among, rows.at(graph, own), summary_features(rows)


def _columns(data: Any, graph: Graph) -> tuple[Any, list[Feature]]:
    """A text model's numbers say nothing to a reader, so its columns are read as words."""
    x, encoder = data.features, encoder_of(data)
    if encoder and encoder.text_models:
        cells = data.cells
        columns = [
            Text.fit(Column(cells, cells.find(own.name))) if isinstance(own, Sentences) else own
            for own in encoder.columns
        ]
        encoder = replace(encoder, columns=[*filter(None, columns)], intercept=True)
        x = encoded_for(data, encoder, graph.run).features
    features = features_of(encoder, range(x.shape[1]))
    filled = np.ravel((x != 0).sum(axis=0))
    ones = np.ravel((x == 1).sum(axis=0))
    for at, own in enumerate(features):
        is_plain = own.form == "number" and not own.centre
        if is_plain and ones[at] == filled[at]:
            features[at] = own._replace(text=own.phrase(1), form="flag")
        elif is_plain and sp.issparse(x) and 4 * filled[at] < x.shape[0]:
            features[at] = own._replace(text=f"{own.text} is not 0", form="flag")
    return x, features


def _traits(clusters: np.ndarray, x: Any, features: Sequence[Feature]) -> Iterator[_Trait]:
    least, forms = _EVIDENCE + math.log(len(features)), np.array([own.form for own in features])
    flags, x = np.flatnonzero(forms == "flag").tolist(), sp.csc_array(x) if sp.issparse(x) else x
    yield from _common_flags(clusters, x[:, flags], [features[at] for at in flags], least)
    for at in np.flatnonzero((forms != "flag") & (forms != "note")).tolist():
        values = x[:, [at]].toarray()[:, 0] if sp.issparse(x) else x[:, at]
        known = ~np.isnan(values)
        yield from _extreme_number(clusters[known], values[known], features[at], least)


def _common_flags(
    clusters: np.ndarray, x: Any, features: Sequence[Feature], least: float, counted: str = ""
) -> Iterator[_Trait]:
    """By the G-test of each cluster's table of two by two."""
    count, sizes = len(clusters), np.bincount(clusters)
    membership = sp.csr_array((np.ones(count), (clusters, np.arange(count))))
    found = (membership @ sp.csr_array(x != 0)).tocoo()
    inside, size, total = (
        found.data,
        sizes[found.row],
        np.bincount(found.col, found.data)[found.col],
    )
    outside, rest, share = total - inside, count - size, total / count
    evidence: Any = sum(
        rel_entr(some, of * share) + rel_entr(of - some, of * (1 - share))
        for some, of in ((inside, size), (outside, rest))
    )
    for at in np.flatnonzero((evidence > least) & (inside > size * share) & (inside > 1)):
        feature, elsewhere = features[found.col[at]], _percent(outside[at] / rest[at])
        here = f"{inside[at]:,.0f} of {size[at]:,}{counted}"
        phrase = f"{feature.text} ({here}, {elsewhere} elsewhere)"
        yield _Trait(int(found.row[at]), evidence[at], feature.source, True, phrase)


def _extreme_number(
    clusters: np.ndarray, values: np.ndarray, feature: Feature, least: float
) -> Iterator[_Trait]:
    """By the rank-sum test, so that no outlier speaks for its cluster."""
    if not len(values) or values.min() == values.max():
        return
    _, places, ties = np.unique(values, return_inverse=True, return_counts=True)
    ranks, sizes = (ties.cumsum() - ties / 2)[places], np.bincount(clusters)
    sums = np.bincount(clusters, (ranks - ranks.mean()) / ranks.std())
    evidence = sums**2 / (2 * sizes * (1 - sizes / len(values))).clip(min=1)
    if not len(extreme := np.flatnonzero(evidence > least)):
        return
    groups = np.split(values[clusters.argsort(kind="stable")], sizes.cumsum())
    spoken = feature._replace(text="")

    def average(own: np.ndarray, name: str) -> str:
        return spoken.phrase(float(getattr(np, name)(own))).removeprefix(" is ")

    overall = {name: average(values, name) for name in ("median", "mean")}
    sides = ("early", "late") if feature.form == "date" else ("low", "high")
    for at in extreme.tolist():
        # A share or a count may differ although its median does not.
        for name, usual in overall.items():
            if (ours := average(groups[at], name)) != usual:
                side = sides[int(sums[at] > 0)]
                phrase = f"{feature.text} is {side} ({name} {ours}, {usual} overall)"
                yield _Trait(at, evidence[at], feature.source, False, phrase)
                break


def _strongest(traits: Iterable[_Trait]) -> defaultdict[int, list[str]]:
    """By cluster. A column has its say once, or with a few of its words or categories."""
    phrases, said = defaultdict[int, list[str]](list), Counter[tuple[int, str]]()
    first: dict[int, float] = {}
    for cluster, evidence, source, is_flag, phrase in sorted(traits, key=lambda t: -t.evidence):
        said[cluster, source] += 1
        fits = said[cluster, source] <= (_FLAGS_OF_A_COLUMN if is_flag else 1)
        fits &= evidence >= _LEAST_SHARE * first.setdefault(cluster, evidence)
        if fits and len(phrases[cluster]) < _TRAITS:
            phrases[cluster].append(phrase)
    return phrases


def _percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.01 else f"{share:.0%}"

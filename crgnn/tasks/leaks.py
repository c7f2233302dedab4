"""The one check before a task: for leaked labels, seen test edges, and another graph."""

import math
import re
import shlex
import warnings
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from crgnn.features.node_table import encoder_of
from crgnn.features.table_encoder import names_read_by
from crgnn.graph import Graph
from crgnn.graph.graph import changed
from crgnn.inference import origins
from crgnn.inference.origins import EMPTY, EVERY_HASH, RARE, NodeSample, Origin
from crgnn.io.prepared.opening import own_part
from crgnn.tables.table import folded
from crgnn.wording import abridged, listed, option, spells_flags

_WRONG_SHARE = 0.01  # Of the errors of the best constant guess. An honest feature makes more.
_EVIDENCE = 18  # Nats. Of a few hundred columns, one has that by chance once in 100,000 checks.
_LEAST_PART = 0.1  # Of the labelled nodes: a column that tells of fewer gives little away.
_FEWEST_MARKED, _LEAST_MARKED = 50, 1 / 3  # Nodes, and their share of one class.
_FEWEST_EDGES = 20  # In a sample that leaves some out.
_UNNAMED = re.compile(r"column (\d+)")
_FLAGS = {
    "column": ("ignore_columns", "feature_columns"),
    "edge column": ("ignore_edge_columns", "keep_edge_columns"),
}
_UNCHECKED = "the scores could not be checked for"


def check(
    made_from: list[Origin | None],
    graph: Graph,
    labels: tuple[np.ndarray, sp.csr_array] | None = None,
    test_edges: np.ndarray | None = None,
    reads_columns: bool = False,
    ids: Any = None,
) -> list[str]:
    """Raises for a leak or another graph, and returns the caveats of the scores.

    `made_from` is empty if the vectors are still to be made from this graph. `labels` are some
    nodes with a row of classes for each, and the graph has none of the 2 × n `test_edges`.
    Unless the task `reads_columns` of the graph itself, only those behind the vectors matter.
    `ids` are those that the vectors' rows had, which the graph may spell otherwise.
    """
    checker, caveats = _Checker(graph, ids), []
    if None in made_from and (made_from[0] is None or test_edges is not None):
        lacks = "the vectors have" if made_from[0] is None else "their model has"
        caveats.append(f"{_UNCHECKED} leaks: {lacks} no record of the data that went in")
    for at, origin in enumerate(made_from):
        caveats += checker.edges(origin, test_edges, is_embedded=not at) if origin else ()
    if labels is not None:
        caveats += checker.labels(made_from, *labels, reads_columns)
    return list(dict.fromkeys(caveats))


def check_by_id(made_from: list[Origin | None], ids: Any, sets: sp.csr_array) -> list[str]:
    """Without a graph, the rows' ids still find their nodes in the record."""
    if ids is None or made_from[0] is None:
        return [f"{_UNCHECKED} leaks: that needs the graph in place of the labels"]
    checker = _Checker(_without_edges(len(ids)), ids)
    return list(dict.fromkeys(checker.labels(made_from, np.arange(len(ids)), sets, False)))


def admitted_or_refused(graph: Graph, columns: list[str]) -> list[str]:
    """As `check`, for node columns that are known to give the labels away."""
    return list(_Checker(graph, None).verdict([("column", name) for name in columns], []))


def _without_edges(count: int) -> Graph:
    return Graph(np.empty((2, 0), int), num_nodes=count)


class _Checker:
    def __init__(self, graph: Graph, ids: Any) -> None:
        self._graph, self._ids = graph, ids
        self._read = own_part(graph) if graph.folder else graph  # Its edges stay on disk.

    @cached_property
    def _own_hashes(self) -> np.ndarray:
        return origins.id_hashes(self._read)

    @cached_property
    def _hashes(self) -> np.ndarray:
        """Of each node's id in the vectors' record."""
        if self._ids is None or (not self._graph.folder and self._ids is self._graph.ids):
            return self._own_hashes
        ids = np.asarray(self._ids)
        return origins.id_hashes(changed(_without_edges(len(ids)), ids=ids))

    def edges(self, origin: Origin, test_edges: Any, is_embedded: bool) -> Iterator[str]:
        """A model may be applied to any graph, so only the embedded one must be this one."""
        if not is_embedded and test_edges is None:
            return
        types, ids = self._graph.node_types, origins.short(self._hashes)
        has_ids = any(np.isin(ids, s.unpacked()[0]).any() for s in origin.nodes.values())
        if not has_ids or (origin.shares_ids and origin.nodes.keys().isdisjoint(types.names)):
            if is_embedded:
                yield f"{_UNCHECKED} leaks: the vectors' graph had other ids or types"
            return
        keys, theirs = origins.node_keys(self._graph, self._hashes, origin.shares_ids), origin.edges
        ours, total = origins.edge_sample(self._read, keys, origin.limit)
        if total == origin.total:
            return
        fewest = 1 if origin.limit == EVERY_HASH else _FEWEST_EDGES
        smaller = min(np.unique(ours), np.unique(theirs), key=len)
        shared = len(np.intersect1d(ours, theirs))
        # One of the two may have grown, or be a part of the other.
        is_other = len(smaller) >= fewest and 2 * shared < len(smaller)
        if is_other and is_embedded:
            if self._is_reordered():
                raise ValueError(
                    "the vectors' rows are in another order than this graph's nodes: pass the "
                    "graph that was embedded, or match by id with set_output(transform='pandas')"
                )
            raise ValueError(
                f"the vectors are of another graph, which shares {shared / len(smaller):.0%} of "
                "the edges with this one: embed this graph, or pass the one that was embedded"
            )
        if is_embedded and len(smaller) < fewest and self._graph.num_edges:
            yield f"{_UNCHECKED} the graph: the vectors' record samples too few of its edges"
        if test_edges is None:
            return
        tested = keys[test_edges[0]] * keys[test_edges[1]]
        sampled = tested[tested <= origin.limit]
        # The graph may join the same pair in another direction or relation.
        seen = np.sum(_counts(theirs, sampled) > _counts(ours, sampled))
        are_all = (total + int(tested.sum())) & EVERY_HASH == origin.total
        if are_all or seen > is_other * len(sampled) / 2:  # Another graph has some by chance.
            share = 1 if are_all else seen / len(sampled)
            raise ValueError(
                f"{'these vectors' if is_embedded else 'the model'} saw {share:.1%} of the test "
                "edges: train on a graph without them, or leave out "
                f"{option('vectors' if is_embedded else 'from_model')}"
            )
        if len(sampled) < fewest:
            yield f"{_UNCHECKED} seen test edges: the record samples too few of them"

    def labels(
        self, made_from: list[Origin | None], nodes: np.ndarray, sets: Any, reads_columns: bool
    ) -> Iterator[str]:
        graph, has = self._graph, np.diff(sets.indptr) > 0
        # One number for each set of labels.
        y = sets[has] @ np.random.default_rng(0).integers(2**40, size=sets.shape[1])
        nodes, in_graph, in_vectors = nodes[has], list[Any](), list[Any]()
        own, label = Origin.of(self._read, None, nodes), folded(graph.label_column or "")
        for origin in (own, *filter(None, made_from)):
            ids = origins.short((self._own_hashes if origin is own else self._hashes)[nodes])
            for name, sample in origin.nodes.items():
                among = self._of_type(nodes, name)
                known, leaks = _leaks_in(sample, ids[among], y[among])
                if among.any() and not _UNNAMED.fullmatch(label):
                    leaks += [("column", n) for n in sample.columns if folded(n) == label]
                    leaks += [
                        (k, n) for k, n in sample.coded if (k, folded(n)) == ("edge column", label)
                    ]
                (in_graph if origin is own else in_vectors).extend(leaks)
                if not leaks and self._has_too_few(sample, name, known, y[among]):
                    yield f"{_UNCHECKED} leaked labels: the record samples too few labelled nodes"
        # The graph has every labelled node, so it shows what a record's sample may miss.
        in_vectors += [leak for leak in in_graph if made_from and _went_into(made_from[0], *leak)]
        if made_from and not reads_columns:
            in_graph = [leak for leak in in_graph if leak in in_vectors or leak[0] == "relation"]
        yield from self.verdict(in_graph, in_vectors)

    def verdict(self, in_graph: list[Any], in_vectors: list[Any]) -> Iterator[str]:
        graph = self._graph
        found, named = dict.fromkeys(in_graph + in_vectors), self._named_features()
        admitted = [name for kind, name in found if (kind, folded(name)) in named]
        if refused := [own for own in found if (own[0], folded(own[1])) not in named]:
            steps = {
                "prepare the graph" if graph.folder else "read the graph": in_graph,
                "make the vectors or their model": in_vectors,
            }
            action = " and ".join(step for step, leaks in steps.items() if {*leaks} & {*refused})
            raise ValueError(_refusal(refused, f"{action} again"))
        if admitted:
            caveat = f"the scores are not fair: the labels can be read from {listed(admitted)}"
            warnings.warn(caveat, RuntimeWarning, stacklevel=2)
            yield caveat

    def _is_reordered(self) -> bool:
        ours, theirs = self._own_hashes, self._hashes
        return bool((ours != theirs).any() and (np.sort(ours) == np.sort(theirs)).all())

    def _of_type(self, nodes: np.ndarray, name: str) -> np.ndarray:
        """A mask. If the graph lacks that type, any node may have had it."""
        types = self._graph.node_types
        if name not in types.names:
            return np.ones(len(nodes), bool)
        return types.numbers[nodes] == types.names.index(name)

    def _has_too_few(self, sample: NodeSample, name: str, known: np.ndarray, y: np.ndarray) -> bool:
        """Whether a copy of the labels would show among all of them, but not in the sample."""
        types = self._graph.node_types
        is_theirs = name in types.names or not types.several
        return bool(sample.coded) and is_theirs and not _leaks(known, known) and _leaks(y, y)

    def _named_features(self) -> set[tuple[str, str]]:
        """The columns that the user listed as features while giving these labels."""
        schema = self._graph.schema or {}
        sections, tables = schema.get("nodes", {}), schema.get("edges", [])
        kept = (name for table in tables for name in table.get("keep_edge_columns", ()))
        return {("edge column", folded(name)) for name in kept} | {
            ("column", column)
            for name, data in self._graph.node_data.by_type.items()
            if "feature_columns" in sections.get(name, {}).get("stated", ())
            for column in names_read_by(encoder_of(data))
        }


def _went_into(origin: Origin | None, kind: str, name: str) -> bool:
    """Anything may have, if there is no record."""
    return origin is None or any(
        name in sample.columns if kind == "column" else (kind, name) in sample.coded
        for sample in origin.nodes.values()
    )


def _counts(sample: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return sample.searchsorted(hashes, "right") - sample.searchsorted(hashes)


def _leaks_in(sample: NodeSample, ids: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """The labels of the nodes that the sample has too, and what gives them away."""
    sampled, codes = sample.unpacked()
    _, ours, theirs = np.intersect1d(ids, sampled, return_indices=True)
    return y[ours], [
        (kind, name)
        for (kind, name), row in zip(sample.coded, codes[:, theirs], strict=True)
        if _leaks(row, y[ours])
        or (kind == "column" and _marks_a_class(row, y[ours]))
        or (kind == "edge column" and _marks_a_class(row[row != EMPTY], y[ours][row != EMPTY]))
    ]


def _leaks(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether the column gives the labels, or the labels give it, at least where it is filled."""
    filled, errors = codes != EMPTY, _errors_of_a_constant(y)
    views = [(codes, y)] + [(codes[filled], y[filled])] * (not filled.all())
    return any(
        _errors_of_a_constant(b) >= _LEAST_PART * errors and _determines(a, b)
        for view in views
        for a, b in (view, view[::-1])
    )


def _marks_a_class(codes: np.ndarray, y: np.ndarray) -> bool:
    """Whether only one class has values, such as the day of a fraud, in place of a default.

    A flag or a word that has just two values may honestly be that precise.
    """
    marked = codes != np.bincount(codes, minlength=1).argmax()
    if not _FEWEST_MARKED <= marked.sum() <= len(y) / 2:
        return False
    if not np.ptp(codes[marked]) and RARE not in codes[marked]:
        return False
    classes, sizes = np.unique(y[marked], return_counts=True)
    right, members = sizes.max(), np.sum(y == classes[sizes.argmax()])
    is_pure = right >= (1 - _WRONG_SHARE) * marked.sum()
    return bool(is_pure and right >= _LEAST_MARKED * members and members <= len(y) / 2)


def _errors_of_a_constant(values: np.ndarray) -> int:
    return len(values) - np.unique(values, return_counts=True)[1].max(initial=0)


def _determines(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether nodes that share a value of a share one of b, too often for chance."""
    (_, a, groups), (_, b, sizes) = (np.unique(x, False, True, True) for x in (a, b))
    if not 0 < 2 * len(groups) <= len(a):  # Values that never repeat prove nothing.
        return False
    table = sp.csr_array((np.ones(len(a)), (a, b)))
    right = table.max(axis=1).toarray().ravel()
    if len(a) - right.sum() > _WRONG_SHARE * (len(b) - sizes.max()):
        return False
    surprise = math.log(len(b)) - np.log(sizes[np.ravel(table.argmax(axis=1))])
    return bool((right - 1) @ surprise > _EVIDENCE)


def _refusal(leaks: list[tuple[str, str]], action: str) -> str:
    names = {kind: [name for own, name in leaks if own == kind] for kind, _ in leaks}
    causes, remedies, last = [], [], ""
    for kind, (key, keeping) in _FLAGS.items():
        if columns := names.get(kind):
            spelt = [_UNNAMED.sub(r"\1", name) for name in columns]
            flag = option(key, shlex.quote(",".join(spelt)) if spells_flags() else spelt)
            causes.append(f"the {kind} {listed(columns)}")
            remedies.append(f"with {flag} (in a schema, {key})")
            last = f". If new nodes will have it too, you may list it in {option(keeping)}"
    if numbers := names.get("matrix"):
        causes.append(f"column {abridged(numbers)} of the feature matrix, counted from 1")
        remedies.append(f"without that column in {option('features')}")
    if relations := names.get("relation"):
        causes.append(f"the edges of {listed(relations)}")
        remedies.append("without their table, or with their column ignored in place of its key")
    return (
        f"the labels can be read from {' and '.join(causes)}, so the scores would be false: "
        f"{action} {' and '.join(remedies)}{last}"
    )

"""What a recommender stores, and how that is computed from a ranker."""

import unicodedata
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from crgnn.features.shapes import check_shape
from crgnn.graph import Graph
from crgnn.ops.sparse import identity_matrix
from crgnn.runtime.devices import running_on
from crgnn.runtime.memory import require_memory
from crgnn.runtime.progress import Progress
from crgnn.tasks.linking.device_rows import on_host, rows_of
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.nearest import Nearest, unit_rows
from crgnn.tasks.linking.ranker import BaseRanker
from crgnn.tasks.linking.reasons import Evidence, names_of
from crgnn.tasks.task_nodes import task_inputs

_BYTES_A_PLACE = 8
_CLOSEST, _NODES_A_BLOCK = 32, 1 << 12


@dataclass(frozen=True, eq=False)
class Texts:
    """One for each node, in arrays, since a dict or strings could not be mapped from a file."""

    characters: Tensor  # UTF-8.
    starts: Tensor
    hashes: Tensor  # Ascending.
    order: Tensor  # The node of each hash.

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        texts = list(map(str, values.tolist()))
        hashes, encoded = np.array([*map(_hash, texts)], np.int64), [own.encode() for own in texts]
        order = hashes.argsort(kind="stable").astype(np.int32)
        characters = np.frombuffer(bytearray(b"".join(encoded) + b"\0"), np.uint8)
        parts = characters, np.cumsum([0, *map(len, encoded)]), hashes[order], order
        return cls(*map(torch.from_numpy, parts))

    def __post_init__(self) -> None:
        check_shape("characters", self.characters, None, dtype=torch.uint8)
        check_shape("order", self.order, None, dtype=torch.int32)
        check_shape("hashes", self.hashes, len(self.order), dtype=torch.int64)
        check_shape("starts", self.starts, len(self.order) + 1, dtype=torch.int64)

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        return [own.numpy() for own in (self.characters, self.starts, self.hashes, self.order)]

    def take(self, nodes: np.ndarray) -> list[str]:
        characters, starts = self._arrays[0].data, self._arrays[1]
        spans = zip(starts[nodes].tolist(), starts[nodes + 1].tolist(), strict=True)
        return [str(characters[start:stop], "utf-8") for start, stop in spans]

    def find(self, texts: list[str]) -> Iterator[tuple[int, int]]:
        """The place of a text and a node that has it, for each such pair."""
        (*_, hashes, order), wanted = self._arrays, np.array([*map(_hash, texts)], np.int64)
        ranges = zip(
            *(hashes.searchsorted(wanted, side).tolist() for side in ("left", "right")), strict=True
        )
        pairs = [(place, at) for place, own in enumerate(ranges) for at in range(*own)]
        nodes = order[[at for _, at in pairs]]
        for (place, _), node, text in zip(pairs, nodes.tolist(), self.take(nodes), strict=True):
            if text == texts[place] or _canonical(text) == _canonical(texts[place]):
                yield place, node


def _canonical(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _hash(text: str) -> int:
    return zlib.crc32(_canonical(text).encode(errors="replace"))


@dataclass(frozen=True, eq=False)
class ServedArrays:
    """By the whole graph's node numbers. Nothing here depends on how the ranker works."""

    ids: Texts
    names: Texts | None  # For the reasons.
    types: tuple[str, str]  # Of the sources and of the targets.
    are_whole: tuple[bool, bool]  # Whether their ids were integers.
    rows: Tensor  # Each source's row of the lists, and −1 for other nodes.
    is_target: Tensor
    partners: Tensor  # Each source's ranked candidates, padded with −1.
    scores: Tensor
    taken: sp.csr_array  # What a node may not be offered.
    by_popularity: Tensor
    closest: sp.csr_array  # By their vectors, for the targets that the edges show nothing of.
    evidence: Evidence

    @classmethod
    def of(cls, ranker: BaseRanker, graph: Graph, k: int, z: Any, names: Any = None) -> Self:
        edges = Edges.of(ranker.placed(graph), ranker.relation, ranker.repeats)
        sides = edges.sources, edges.targets
        spelled = None if names is None else Texts.of(names_of(graph, names))
        partners, scores = _ranked(ranker, edges, k, z)
        evidence, rows = Evidence.of(edges), np.full(graph.num_nodes, -1, np.int32)
        rows[edges.sources] = np.arange(len(edges.sources))
        types = graph.types_or_sets or graph.node_types
        source, target = (types.names[types.numbers[nodes[0]]] for nodes in sides)
        whole = [{*map(type, graph.ids[nodes].tolist())} == {int} for nodes in sides]
        return cls(
            Texts.of(graph.ids),
            spelled,
            (source, target),
            (whole[0], whole[1]),
            torch.from_numpy(rows),
            torch.from_numpy(edges.is_target),
            torch.from_numpy(partners),
            torch.from_numpy(scores),
            edges.taken(np.arange(graph.num_nodes)),
            torch.from_numpy(edges.by_popularity),
            _closest(edges, evidence, z),
            evidence,
        )

    def lists(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sources, and their first k partners and scores."""
        sources = np.flatnonzero(self.rows.numpy() >= 0)
        return sources, self.partners[:, :k].long().numpy(), self.scores[:, :k].numpy()

    def __post_init__(self) -> None:
        count = len(self.ids.order)
        check_shape("rows", self.rows, count, dtype=torch.int32)
        check_shape("is_target", self.is_target, count, dtype=torch.bool)
        check_shape("partners", self.partners, None, None, dtype=torch.int32)
        check_shape("scores", self.scores, *self.partners.shape, dtype=torch.float32)
        check_shape("by_popularity", self.by_popularity, None, dtype=torch.int64)
        for own in (self.taken, self.closest, *vars(self.evidence).values()):
            if sp.issparse(own) and own.shape != (count, count):
                raise ValueError(f"a matrix of {count:,} nodes has the shape {own.shape}")
            if sp.issparse(own):  # Now, so that no query sorts it or looks whether it must.
                own.sort_indices()


def _ranked(ranker: BaseRanker, edges: Edges, k: int, z: Any) -> tuple[np.ndarray, np.ndarray]:
    """Every candidate that `suggest` scores for lists of length k."""
    index, nodes = ranker.index(edges.graph, z), edges.sources
    shape = len(nodes), index.count_for(k)
    require_memory("storing the lists", _BYTES_A_PLACE * shape[0] * shape[1], "ask for a smaller k")
    partners, scores = np.empty(shape, np.int32), np.empty(shape, np.float32)
    progress, scorer = Progress("ranking", len(nodes)), ranker.scorer_.to(edges.graph.device)
    with torch.no_grad(), running_on(edges.graph.device):
        for at, lists in index.in_blocks(nodes, k):
            partners[at], scores[at] = scorer.best(lists, shape[1])
            progress.advance(len(lists.candidates))
    return partners, scores


def _closest(edges: Edges, evidence: Evidence, z: Any) -> sp.csr_array:
    """Without features, the vector of a node that has no edges says nothing."""
    count, targets = edges.num_nodes, edges.targets
    lone = targets[np.diff(evidence.nearest_targets.indptr)[targets] == 0]
    if z is None or not evidence.has_features or not len(lone):
        return sp.csr_array((count, count), dtype=np.float32)
    unit = unit_rows(task_inputs(z, edges.graph, scored=False)[0], edges.graph.device)
    search, selves = Nearest(unit, targets), identity_matrix(count, unit.device)
    found = [
        search.search(own, rows_of(selves, own), _CLOSEST, len(lone))
        for own in edges.tensor(lone).split(_NODES_A_BLOCK)
    ]
    nodes, cosines = (on_host(torch.cat(own)) for own in zip(*found, strict=True))
    rows, places = np.nonzero(cosines > 0)
    pairs = lone[rows].astype(np.int32), nodes[rows, places].astype(np.int32)
    return sp.csr_array((cosines[rows, places].clip(max=1), pairs), (count, count), np.float32)

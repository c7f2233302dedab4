"""Candidates and pair features from the embedder's vectors, and from the nodes' own features."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.features.components import Components
from crgnn.features.structural import are_uninformative
from crgnn.graph import Graph
from crgnn.graph.csr import for_kernels
from crgnn.ops import SparseMatrix
from crgnn.runtime.row_blocks import sampled_rows
from crgnn.runtime.run import Run
from crgnn.tasks.linking.device_rows import block_size, counting_to, on_host, overlaps, rows_of
from crgnn.tasks.linking.link_edges import Edges
from crgnn.tasks.linking.nearest import Nearest, unit_rows
from crgnn.tasks.linking.sparse_rows import blocks

_WIDEST, _NARROWEST, _VALUES_IN_ALL = 128, 32, 1 << 26
_BINS = 6
_MOST_SEARCHED, _MOST_KEPT = 1 << 24, 1 << 28  # Numbers.
_SAMPLED_ROWS = 1 << 15
_POPULAR = 8  # One target in so many.
_NEW = 16  # Candidates among the targets that have no edge yet.
_PAIRS_A_BLOCK, _NODES_A_BLOCK = 1 << 11, 1 << 12


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """What no edge has touched, so that it serves whichever edges are hidden."""

    components: Tensor  # Each type has columns of its own.
    words: SparseMatrix | None  # TF-IDF of counts, whose rare words the components lose.
    described: np.ndarray  # Whether each node has any.

    @classmethod
    def of(cls, graph: Graph, seed: int) -> Self | None:
        data, count = graph.node_data, graph.num_nodes
        parts = [(data.types.members(name), own.features) for name, own in data.by_type.items()]
        given = [(nodes, x) for nodes, x in parts if not are_uninformative(x)]
        if not given:
            return None
        room = int(np.clip(_VALUES_IN_ALL // count, _NARROWEST, _WIDEST))
        width = max(room // len(given), _NARROWEST)
        fits = [Components.fit(x, width, seed, _BINS, graph.device) for _, x in given]
        components, start = np.zeros((count, sum(fit.width for fit in fits)), np.float32), 0
        for (nodes, x), fit in zip(given, fits, strict=True):
            components[nodes, start : start + fit.width] = fit.apply(x, Run(graph.device))
            start += fit.width
        words = None
        if len(parts) == 1 and fits[0].are_counts:
            from sklearn.feature_extraction.text import TfidfTransformer

            weighted = sp.csr_array(TfidfTransformer().fit_transform(sp.csr_array(x)), dtype="f4")
            words = for_kernels(weighted.sorted_indices(), graph.device)
        described = np.asarray(components.any(axis=1))
        return cls(torch.from_numpy(components).to(graph.device), words, described)

    def with_neighbours(self, edges: Edges) -> Tensor:
        """Three for each node: its components, its neighbours' mean, and a mix of two hops."""
        x, neighbours = self.components, edges.operand(edges.neighbours)
        sizes, sums = 1 + neighbours.indptr.diff()[:, None], ops.spmm(neighbours, x)
        near, table = (x + sums) / sizes, x.new_empty(len(x), 3, x.shape[1])
        table[:, 0], table[:, 1] = x, normalize(sums)
        table[:, 2] = normalize(x + near + (near + ops.spmm(neighbours, near)) / sizes)
        return table


@dataclass(frozen=True, eq=False)
class LinkVectors:
    """Candidates and pair features from the nodes' vectors."""

    vectors: dict[str, Tensor]  # Each is nodes × several × width, at length 1.
    words: SparseMatrix | None
    nearest: tuple[Tensor, ...]  # Lists of free targets, for each node that may ask.
    places: Tensor  # Each node's row of those.

    @classmethod
    def of(
        cls,
        vectors: dict[str, Tensor],
        words: SparseMatrix | None,
        edges: Edges,
        nodes: np.ndarray,
        taken: SparseMatrix,
        count: int,
    ) -> Self:
        """Only with features do vectors give candidates: else walks reach the same ones sooner."""
        pools = []
        if "features" in vectors:
            mixed = vectors["features"][:, -1].contiguous()
            z = _narrowed(vectors["embeddings"][:, 0]) if "embeddings" in vectors else mixed
            pools.append((z, edges.targets, count))
            if z is not mixed:
                # A popular target is likely even where it is less close.
                popular = np.sort(edges.by_popularity[: -(-len(edges.targets) // _POPULAR)])
                pools.append((mixed, popular, count))
                # One without edges is in reach of no walk, and must not be crowded out here.
                pools += [(z, edges.new_targets, _NEW)] * bool(len(edges.new_targets))
        asking = edges.tensor(nodes).long()
        nearest = tuple(_closest(*pool, asking, taken) for pool in pools)
        places = asking.new_full((edges.num_nodes,), len(nodes))  # Out of range for any other node.
        places[asking] = counting_to(len(nodes), asking)
        return cls(vectors, words, nearest, places)

    def candidates(self, nodes: Tensor, taken: SparseMatrix, count: int) -> list[Tensor]:
        return [lists[self.places[nodes]].long() for lists in self.nearest]

    def pair_features(self, nodes: Tensor, candidates: Tensor) -> dict[str, Tensor]:
        """The cosine of each of a node's vectors with each of a candidate's of that width."""
        (rows, count), found = candidates.shape, {}
        for name, table in self.vectors.items():
            several = table.shape[1]
            cosines = table.new_empty(rows, several, count * several)
            for at in blocks(rows, block_size(_PAIRS_A_BLOCK // count, table.device)):
                theirs = table.index_select(0, candidates[at].flatten())
                theirs = theirs.view(-1, count * several, table.shape[2])
                torch.bmm(table[nodes[at]], theirs.mT, out=cosines[at])
            cosines = cosines.view(rows, several, count, several)
            for i, j in np.ndindex(several, several):
                found[f"{name} {i} {j}"] = cosines[:, i, :, j]
        if self.words:
            ones = self.words.values.new_ones(self.words.shape[1], 1)
            found["words"] = overlaps(rows_of(self.words, nodes), self.words, candidates, ones)[0]
        return found


def kept_vectors(z: Any, device: torch.device) -> Tensor:
    """At length 1. Of very many, only the leading directions, so that they fit a card."""
    unit = unit_rows(z, device)
    return _narrowed(unit) if unit.numel() > _MOST_KEPT else unit


def _narrowed(z: Tensor) -> Tensor:
    """Many vectors are searched by their leading directions alone."""
    if z.numel() <= _MOST_SEARCHED or z.shape[1] <= _WIDEST:
        return z
    sample = on_host(z[torch.from_numpy(sampled_rows(len(z), _SAMPLED_ROWS)).to(z.device)])
    return normalize(z @ Components.rotating(sample, _WIDEST, 0, z.device).basis.to(z.device))


def _closest(
    z: Tensor, targets: np.ndarray, count: int, nodes: Tensor, taken: SparseMatrix
) -> Tensor:
    search, found = Nearest(z, targets), nodes.new_empty(len(nodes), count, dtype=torch.int32)
    for at in blocks(len(nodes), _NODES_A_BLOCK):
        found[at] = search.search(nodes[at], rows_of(taken, nodes[at]), count, len(nodes))[0]
    return found

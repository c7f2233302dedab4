"""LC, ML and CO: rules that pick examples and make pairs of them.

Their public names follow the paper, which calls a rule a model and its examples seeds.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn.gcn import glorot
from crgnn.ops import SeedSequence, SparseMatrix
from crgnn.ops.checks import check_at_least
from crgnn.ops.product import times
from crgnn.runtime.generators import Generators

# Above this many nodes, LC estimates the entropy from a sample of them.
MOST_NODES_FOR_EXACT_ENTROPY, ENTROPY_COLUMNS = 2**15, 2048


class Pairs(NamedTuple):
    """The arguments of `ops.nce_loss` for one step.

    Attributes:
        anchors: M node numbers, which are rows of the embeddings.
        positives: for each anchor, the node that should be like it.
        negatives: M or M × K nodes that should be unlike it.
        anchor_z: a matrix whose rows the anchors name, in place of the embeddings'.
        negative_anchors: M nodes that take the anchors' place in the negative terms.
        anchor_matrix: makes the anchors rows of its product with the embeddings.
    """

    anchors: Tensor
    positives: Tensor
    negatives: Tensor
    anchor_z: Tensor | None = None
    negative_anchors: Tensor | None = None
    anchor_matrix: SparseMatrix | None = None


class ContrastModel(torch.nn.Module):
    """A rule that says which nodes are alike. Override `pairs`, and perhaps `seeds`.

    A *seed* here is the paper's word for a node or an edge that a step trains on. Parameters of the
    module are trained with the encoder.

    Attributes:
        rounds: training is cut into this many equal parts, each with new seeds.
        nce_weight: the weight of the pairs' loss.
        partners: how many of a seed node's neighbours a mini-batch holds; −1 is all.
    """

    rounds: int = 1
    nce_weight: float = 1.0
    partners: int = 5
    generators: Generators | None = None  # The fit's, for the built-in rules.

    def build(self, dim: int) -> None:
        """Makes any parameters that depend on the embeddings' width, once before training.

        Args:
            dim: that width.
        """

    def seeds(self, graph: Graph, embed: Callable[[], Tensor], share: float) -> Tensor:
        """Chooses what a round trains on. By default that is every node.

        Args:
            graph: the whole graph. For mini-batches it is on the host, and so are the embeddings.
            embed: a function that returns the current embeddings.
            share: t / T in round t of T.

        Returns:
            Node numbers, with one seed for each place along the last axis.
        """
        return torch.arange(graph.num_nodes, device=graph.device)

    def pairs(self, graph: Graph, z: Tensor, seeds: Tensor, rng: SeedSequence) -> Pairs:
        """Makes the pairs of one step.

        Rely on the arguments alone: they may be a part of the graph and of the seeds, with the
        nodes numbered as the rows of z. In such a part, `adjacency` has a sample of each seed's
        row, or, if a seed is several nodes, all that the part induces.

        Args:
            graph: the whole graph, or a mini-batch's part of it.
            z: the embeddings of its nodes.
            seeds: this step's part of the result of `seeds`.
            rng: a supply of random seeds. Pass `next(rng)` to each sampling op.

        Returns:
            The pairs that should be alike, with their negatives.
        """
        raise NotImplementedError(f"{type(self).__name__} must define pairs()")


class _MaybeBilinear(ContrastModel):
    """With `bilinear`, a learned square weight stands between the two sides of each product."""

    bilinear: bool

    def build(self, dim: int) -> None:
        if self.bilinear:
            self.weight = glorot(dim, dim, self.generators.on() if self.generators else None)


class ML(_MaybeBilinear):
    """Multi-level: a node is like its own neighbourhood, (Â z)_i, and unlike a random node.

    Args:
        bilinear: give that extra layer a learned square weight.
        negatives: the number of random nodes for each seed.
    """

    def __init__(self, *, bilinear: bool = False, negatives: int = 1) -> None:
        super().__init__()
        check_at_least("negatives", negatives, 1)
        self.bilinear, self.negatives = bilinear, negatives

    def pairs(self, graph: Graph, z: Tensor, seeds: Tensor, rng: SeedSequence) -> Pairs:
        negatives = graph.node_types.random_like(seeds, self.negatives, next(rng))
        if self.bilinear:
            context = ops.spmm(graph.adjacency, times(z, self.weight))
            return Pairs(seeds, seeds, negatives, anchor_z=context)
        return Pairs(seeds, seeds, negatives, anchor_matrix=graph.adjacency)


class LC(_MaybeBilinear):
    """Local clustering: a node is like one of its k closest neighbours, and unlike a random node.

    Each round adds seeds, those with the lowest `ops.similarity_entropy` first.

    Args:
        k: how many of a node's closest neighbours its positive is drawn from.
        rounds: the number of rounds. In the last, every node is a seed.
        negatives: the number of random nodes for each seed.
        bilinear: pass the anchor through a learned square weight.
    """

    def __init__(
        self, *, k: int = 5, rounds: int = 5, negatives: int = 1, bilinear: bool = False
    ) -> None:
        super().__init__()
        for name, value in (("k", k), ("rounds", rounds), ("negatives", negatives)):
            check_at_least(name, value, 1)
        self.k, self.rounds, self.negatives, self.bilinear = k, rounds, negatives, bilinear
        self.partners = 2 * k

    def seeds(self, graph: Graph, embed: Callable[[], Tensor], share: float) -> Tensor:
        count = max(1, round(share * graph.num_nodes))
        if count == graph.num_nodes:
            return super().seeds(graph, embed, share)
        z, columns = embed(), None
        if len(z) > MOST_NODES_FOR_EXACT_ENTROPY:
            generator = self.generators.on(z.device) if self.generators else None
            seed = torch.randint(2**62, (), device=z.device, generator=generator)
            columns = ops.random_integers(len(z), ENTROPY_COLUMNS, seed)
        entropies = _entropies(z, columns, self.generators.device if self.generators else z.device)
        # Node order keeps the kernels' reads close together.
        return entropies.argsort(stable=True)[:count].sort().values.to(z.device)

    def pairs(self, graph: Graph, z: Tensor, seeds: Tensor, rng: SeedSequence) -> Pairs:
        closest, counts = ops.topk_neighbours(graph.adjacency, z, self.k, seeds)
        # An isolated node's row holds itself.
        places = ops.random_integers(2**62, len(seeds), next(rng)) % counts.clamp(min=1)
        positives = closest.gather(1, places[:, None])[:, 0]
        # A negative has its positive's type, or the type alone would tell them apart.
        negatives = graph.node_types.random_like(positives, self.negatives, next(rng))
        anchor_z = times(z, self.weight) if self.bilinear else None
        return Pairs(seeds, positives, negatives, anchor_z)


def _entropies(z: Tensor, columns: Tensor | None, device: torch.device) -> Tensor:
    """On the device. In mini-batches z is on the host, and may be too large to move at once."""
    if columns is None or z.device == device:
        return ops.similarity_entropy(z.to(device), columns)
    sample, found = z[columns].to(device), []
    for block in z.split(MOST_NODES_FOR_EXACT_ENTROPY):
        both = torch.cat([sample, block.to(device)])
        among_these = ops.similarity_entropy(both, torch.arange(len(sample), device=device))
        found.append(among_these[len(sample) :] + math.log(len(z) / len(both)))
    return torch.cat(found)


class CO(ContrastModel):
    """Co-occurrence: the endpoints of an edge are alike, and two non-adjacent nodes are not.

    Its seeds are edges, 2 × E with the anchors below, each undirected edge once in each direction.
    Each gets a random node, and `negatives` nodes that share no edge with that one, either way.
    With several types they are random nodes of the endpoints' types, adjacent or not.

    Args:
        negatives: the number of negative pairs for each seed.
    """

    nce_weight = 0.5  # The positive and the negative term are averaged.

    def __init__(self, *, negatives: int = 1) -> None:
        super().__init__()
        check_at_least("negatives", negatives, 1)
        self.negatives = negatives

    def seeds(self, graph: Graph, embed: Callable[[], Tensor], share: float) -> Tensor:
        nodes = graph.num_nodes
        if graph.num_edges == 0 or graph.topology.undirected.nnz == nodes * (nodes - 1):
            cause = "every pair of nodes is adjacent" if graph.num_edges else "it has no edges"
            raise ValueError(f"CO cannot train on this graph: {cause}")
        return graph.edge_index

    def pairs(self, graph: Graph, z: Tensor, seeds: Tensor, rng: SeedSequence) -> Pairs:
        positives, anchors = seeds
        if (types := graph.node_types).several:
            others = types.random_like(anchors, 1, next(rng))[:, 0]
            negatives = types.random_like(positives, self.negatives, next(rng))
            return Pairs(anchors, positives, negatives, negative_anchors=others)
        adjacency = graph.undirected_adjacency
        # A node that is adjacent to every other has no negative. Sorting those last, unlike
        # masking them out, needs no count on the host.
        full = adjacency.indptr.diff() == graph.num_nodes
        places = ops.random_integers(2**62, len(anchors), next(rng)) % (~full).sum()
        others = full.byte().argsort(stable=True)[places]
        negatives = ops.sample_non_neighbours(adjacency, self.negatives, others, next(rng))
        return Pairs(anchors, positives, negatives, negative_anchors=others)

"""What a graph shows, without labels, of the worth of its columns and of its edges.

Each measure asks how well one thing predicts another that it has not seen, takes off what chance
would give, and lies between 0 and 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn.graph import NodeTypes, Relation
from crgnn.graph.csr import for_kernels, row_sums
from crgnn.graph.matrices import as_dense
from crgnn.graph.topology import Edges, Topology
from crgnn.ops.buffers import empty
from crgnn.ops.series import product
from crgnn.runtime.progress import counting
from crgnn.runtime.residence import rows_on
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.row_partition import RowPartition
from crgnn.runtime.run import Run

_SAMPLED_EDGES, _EDGES_A_BLOCK = 1 << 15, 2048
_SAMPLED_ROWS, _COMPARED_COLUMNS = 4096, 256
_SAMPLED_PAIRS = 1 << 13
_STANDARD_ERRORS = 3
_HALF_BROAD = 16  # Columns that vary in this many directions count half.
_ENOUGH_WORDS = 10
_MOST_HIDDEN, _PROBES, _STEPS, _STEPS_BETWEEN_TURNS = 5000, 16, 24, 4
FEWEST_TESTED_EDGES = 500
_WIDER_FOR_THE_BEST, _HALF_COHESIVE = 1.2, 0.2


class FeatureStatistics(NamedTuple):
    variances: np.ndarray  # Of each principal component.
    homophilies: np.ndarray  # How much of the neighbours' mean is signal; negative if unlike.
    homophily: float  # The same for all together, without the sign.
    certainty: float  # That the homophily is no accident.
    redundancy: float  # That the columns predict each other.
    breadth: float  # Near 0 for one column, and near 1 for hundreds.
    brevity: float  # Near 1 if a node has a word or two of many, and 0 from ten.

    @property
    def worth(self) -> float:
        return max(self.homophily, self.redundancy * self.breadth)

    def for_other_components(self, reduced: Any, device: torch.device) -> "FeatureStatistics":
        """For the same columns after they were mixed with others, which all get one homophily."""
        rows = slice(None, None, -(-len(reduced) // _SAMPLED_ROWS))
        variances = moments_of(rows_on(device, reduced, rows)).variances + 1e-20
        alike = np.full(len(variances), self.homophily)
        return self._replace(variances=variances, homophilies=alike)


class Moments(NamedTuple):
    means: np.ndarray
    variances: np.ndarray


def moments_of(x: Tensor, partition: RowPartition | None = None) -> Moments:
    """Of float32 columns, in float64. With a partition, x has this worker's rows."""
    partition = partition or RowPartition((0, len(x)), Run(x.device))

    def mean_of(term: Callable[[Tensor], Tensor]) -> Tensor:
        blocks = (x[rows] for rows in row_blocks(len(x), 4 * x.shape[1] or 1))
        sums = [term(block.to(partition.run.device).double()).sum(dim=0) for block in blocks]
        return partition.sum(torch.stack(sums).sum(dim=0)) / partition.total

    means = mean_of(lambda block: block)
    variances = mean_of(lambda block: block.sub_(means).square_())
    return Moments(means.cpu().numpy(), variances.cpu().numpy())


def beyond_chance(found: Any, error: float) -> Any:
    """The share of an estimate that James and Stein's rule keeps."""
    chance = (_STANDARD_ERRORS * error) ** 2
    return 1 - chance / np.maximum(np.square(found), chance)


def sampled_edges(edges: Edges) -> tuple[np.ndarray, np.ndarray]:
    return _endpoints_at(edges, np.arange(0, edges.nnz, -(-edges.nnz // _SAMPLED_EDGES) or 1))


def _endpoints_at(edges: Edges, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.searchsorted(edges.indptr, places, "right") - 1, edges.indices[places]


def of_features(
    x: Any, reduced: Any, edges: Edges, rng: np.random.Generator, device: torch.device
) -> FeatureStatistics:
    """`reduced` has the principal components of x."""
    rows = np.sort(rng.permutation(x.shape[0])[:_SAMPLED_ROWS])
    endpoints = sampled_edges(edges)
    nodes, places = np.unique(np.concatenate([rows, *endpoints]), return_inverse=True)
    reduced = rows_on(device, reduced, slice(None) if len(nodes) == len(reduced) else nodes)
    sample, left, right = np.split(places, [len(rows), len(rows) + len(endpoints[0])])
    variances = moments_of(rows_on(device, reduced, sample)).variances + 1e-20
    directions = variances.sum() ** 2 / np.square(variances).sum()
    given = x[rows]
    breadth, redundancy = directions / (directions + _HALF_BROAD), _redundancy(given, rng, device)
    filled = np.asarray((given != 0).sum(axis=1))
    facts, brevity = float(filled.mean()), 0.0
    if facts < directions:
        brevity = max(1 - facts / _ENOUGH_WORDS, 0)
    # A city and its state are two facts, however many cities there are.
    if brevity or filled.min() == filled.max() < directions:
        redundancy *= facts / (facts + _HALF_BROAD) / breadth
    alone = redundancy, breadth, brevity
    if not edges.nnz:
        return FeatureStatistics(variances, np.zeros(len(variances)), 0, 0, *alone)

    degree = edges.nnz / np.count_nonzero(np.diff(edges.indptr))
    error = min(len(left), edges.nnz / 2) ** -0.5

    def of_the_mean(correlation: Any, error: float) -> Any:
        """Spearman and Brown's: a correlation that is faint along one edge adds up over many."""
        kept = correlation * beyond_chance(correlation, error)
        return degree * kept / (1 + (degree - 1) * np.abs(kept))

    shared, spread = _covariances(reduced, left, right)
    homophilies, together = of_the_mean(shared / spread, error), shared.sum() / spread.sum()
    each = float(np.abs(homophilies) @ variances / variances.sum())
    homophily = max(each, abs(float(of_the_mean(together, error / directions**0.5))))
    certainty = float(beyond_chance(shared / spread, error) @ variances / variances.sum())
    certainty = max(certainty, float(beyond_chance(together, error / directions**0.5)))
    return FeatureStatistics(variances, homophilies, homophily, certainty, *alone)


def _covariances(x: Tensor, left: np.ndarray, right: np.ndarray) -> tuple[Any, Any]:
    """Of each column: between these rows, the endpoints of some edges, and within them."""
    endpoints = torch.as_tensor(np.stack([left, right]), device=x.device)
    counts = torch.bincount(endpoints.flatten(), minlength=len(x))
    mean = (counts.float() / endpoints.numel()) @ x
    sums = x.new_zeros((2, x.shape[1]), dtype=torch.float64)
    for block in endpoints.split(_EDGES_A_BLOCK, dim=1):
        a, b = (x.index_select(0, end).sub_(mean) for end in block)
        sums[0] += (a * b).sum(dim=0)
        sums[1] += a.square_().addcmul_(b, b).sum(dim=0) / 2
    shared, spread = sums.cpu().numpy()
    return shared, spread + 1e-12


def _redundancy(sample: Any, rng: np.random.Generator, device: torch.device) -> float:
    """From each column's best rank correlation with another, against that of shuffled columns."""
    filled = np.asarray((sample != 0).sum(axis=0))
    sample = sample[:, np.argsort(-filled, kind="stable")[:_COMPARED_COLUMNS]]
    sample = torch.from_numpy(as_dense(sample)).to(device)
    sample = sample[:, sample.amax(dim=0) > sample.amin(dim=0)]
    if not sample.numel():
        return 0
    ranks = ranks_of(sample)
    ranks = normalize(ranks - ranks.mean(dim=0), dim=0)
    present = (sample != 0).float()
    # The columns of one category exclude each other, whatever it means.
    compared = (present.T @ present > 0).fill_diagonal_(False)
    shuffled = torch.from_numpy(rng.permuted(ranks.cpu().numpy(), axis=0)).to(device)
    found, chance = (
        ((r.T @ r).square() * compared).max(dim=1).values.mean().item() for r in (ranks, shuffled)
    )
    chance += _STANDARD_ERRORS**2 / len(sample)
    return 1 - chance / max(found, chance)


def ranks_of(sample: Tensor) -> Tensor:
    """Within each column, and doubled. Equal values share their mean rank."""
    values = sample.T.contiguous()
    # NumPy sorts with vector instructions.
    ordered = torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    return (below + up_to).T.float()


def homophily_along(
    relation: Relation, name: str, x: Any, places: np.ndarray, rng: np.random.Generator
) -> float:
    """2 × AUC − 1, for telling pairs that a relation links from random ones by their features.

    A pair is of the type `name`, and shares an edge or a neighbour. Node i has the row
    x[places[i]]. Without pairs it is NaN. Ranks keep a few sequels from speaking for all films.
    """
    edges = relation.edges
    if name not in (relation.source, relation.target) or not edges.nnz:
        return np.nan
    drawn = rng.choice(edges.nnz, min(edges.nnz, _SAMPLED_PAIRS), replace=False)
    own, other = (edges.row, edges.col)[:: 1 if name == relation.source else -1]
    left, right = own[drawn], other[drawn]
    if relation.source != relation.target:
        around = sp.csr_array((np.ones(edges.nnz, bool), (other, own)), edges.shape)
        right = around.indices[rng.integers(around.indptr[right], around.indptr[right + 1])]
    left, right = (x[places[end[left != right]]] for end in (left, right))
    if not len(left):
        return np.nan
    near, far = (np.einsum("ij,ij->i", left, rows) for rows in (right, rng.permutation(right)))
    found = abs(np.sign(near - far).mean())
    return float(found * beyond_chance(found, len(left) ** -0.5))


def cohesion(topology: Topology, rng: np.random.Generator) -> float:
    """How well the other edges predict some hidden ones. It is 0 in a random graph.

    It takes the direction, among those that are smoothest along the other edges, in which the
    endpoints of the hidden ones agree most.
    """
    topology, device = topology.without_directions(), topology.device
    undirected = topology.incoming
    nodes, count = topology.num_nodes, min(undirected.nnz // 20, _MOST_HIDDEN)
    if not count:
        return float(undirected.nnz > 0)
    places = rng.choice(undirected.nnz, count, replace=False)
    endpoints = _endpoints_at(undirected, places)
    hidden = sp.csr_array((undirected.data[places], endpoints), undirected.shape)
    hidden = hidden.maximum(hidden.T)
    degrees = (topology.degrees() - row_sums(hidden)).clip(0)
    degrees = torch.tensor(degrees, dtype=torch.float32, device=device)
    # Without the added mean, the smoothest directions of a sparse graph are its dangling chains.
    scales = (degrees + degrees.mean() + 1e-30).rsqrt()[:, None]
    partition, step = topology.partition, topology.operator()
    touched, numbered = np.unique(np.concatenate(endpoints), return_inverse=True)
    among, own = partition.among(touched)
    step_back, scales = (
        for_kernels(hidden[touched[among]][:, touched], device),
        scales[partition.own],
    )
    x = empty(scales, (partition.size, _PROBES))
    for rows in row_blocks(nodes, _PROBES):  # Every worker draws them all, and keeps its own.
        drawn = rng.standard_normal((rows.stop - rows.start, _PROBES), np.float32)
        places, kept = partition.among(np.arange(rows.start, rows.stop))
        x[kept] = torch.from_numpy(drawn[places]).to(device)
    for taken in counting("testing the edges", range(1, _STEPS + 1)):
        scaled = torch.mul(x, scales, out=empty(x, x.shape))
        moved = product(step, scaled)
        moved[own] -= product(step_back, partition.take(scaled, touched))
        x.add_(moved.mul_(scales), alpha=2)
        if taken % _STEPS_BETWEEN_TURNS == 0:
            squares, turn = torch.linalg.eigh(partition.sum(x.T @ x).double())
            turn = (turn * squares.clamp(min=1e-6 * squares[-1].item()).rsqrt()).float()
            x = torch.mm(x, partition.agreed(turn), out=moved)
        del scaled, moved
    at_endpoints = normalize(partition.take(x, touched))
    shared, spread = _covariances(at_endpoints, *np.split(numbered, 2))
    correlation = max((shared / spread).max(), 0)
    correlation *= beyond_chance(correlation, _WIDER_FOR_THE_BEST * count**-0.5)
    # A small graph gets the benefit of the doubt.
    untested = 1 - undirected.nnz / 2 / FEWEST_TESTED_EDGES
    return float(max(correlation**2 / (correlation**2 + _HALF_COHESIVE**2), untested))


def inequality_within(degrees: np.ndarray, types: NodeTypes) -> float:
    """The lowest of the types': that a film has more edges than an actor tells nothing."""
    present = np.flatnonzero(types.counts)
    return min(inequality(degrees[types.numbers == at]) for at in present)


def inequality(degrees: np.ndarray) -> float:
    """How well a degree tells an edge's endpoint from a random node: Gini's coefficient.

    Random edges would give the degrees a variance equal to their mean.
    """
    ranked = np.sort(degrees[degrees > 0]).astype(float)
    if not len(ranked):
        return 0
    gini = ranked @ (2 * np.arange(len(ranked)) + 1) / (len(ranked) * ranked.sum()) - 1
    return float(gini * (1 - ranked.mean() / max(ranked.var(), ranked.mean())))

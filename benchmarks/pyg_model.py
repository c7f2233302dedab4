"""LC, ML and CO with Contrast-Reg in PyG: the epoch's peer, and an oracle for tests."""

import copy
from functools import partial
from typing import Any, NamedTuple

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import spmm, to_torch_csr_tensor

from benchmarks import stock
from benchmarks.harness import check_close
from benchmarks.training import OnWholeGraph
from crgnn import Graph, ops
from crgnn.arguments import RULES
from crgnn.nn import LC
from crgnn.recipe import Recipe

LEARNING_RATE = 3e-3


class Draws(NamedTuple):
    """The random inputs of one step."""

    r: Tensor
    permutation: Tensor
    choices: Tensor  # Large integers that pick LC's positives, or CO's negative anchors.
    negatives: Tensor


def _to_torch(matrix: sp.csr_array, device: torch.device) -> Tensor:
    parts = (matrix.indptr, matrix.indices, matrix.data)
    indptr, indices, values = (torch.from_numpy(part).to(device) for part in parts)
    return torch.sparse_csr_tensor(indptr, indices, values, matrix.shape, check_invariants=False)


class PygModel(torch.nn.Module):
    """One GCNConv on a CSR adjacency that is normalised once.

    `sparse_features` keeps X in CSR. `order` may borrow an idea of crgnn's, which takes GCNConv
    apart: "one X W" serves both views with one product, and "Â X first" multiplies last.
    Either also keeps the transposes that the backward pass needs.
    """

    def __init__(
        self,
        graph: Graph,
        dim: int,
        model: str = "ml",
        *,
        sparse_features: bool = False,
        order: str = "",
    ) -> None:
        super().__init__()
        edges, weights = gcn_norm(graph.edge_index, graph.edge_weight, graph.num_nodes)
        self.adj_t = to_torch_csr_tensor(edges.flip(0), weights, graph.num_nodes)
        self.sources, self.targets = graph.edge_index
        self.rows = sp.csr_array(graph.features) if sparse_features else None
        self.x: Any = (
            graph.feature_tensor(dense=True)
            if self.rows is None
            else _to_torch(self.rows, graph.device)
        )
        self.model, self.order = model, order
        self.times_a = stock.prepared(graph.adjacency) if order else partial(spmm, self.adj_t)
        self.times_x = (
            partial(torch.mm, self.x)
            if self.rows is None
            else stock.prepared(ops.SparseMatrix.from_scipy(self.rows).to(graph.device))
        )
        self.aggregated = self.aggregate(self.x) if order == "Â X first" else None
        self.conv = GCNConv(graph.num_features, dim, normalize=False)
        self.prelu = torch.nn.PReLU(dim)
        self.reg_weight = torch.nn.Parameter(torch.empty(dim, dim).uniform_(-1, 1) / dim**0.5)
        self.to(graph.device)

    def draw(self) -> Draws:
        """CO's negatives may be adjacent: PyG's negative_sampling would only add to its time."""
        nodes, device = self.x.shape[0], self.x.device
        pairs = (len(self.sources) if self.model == "co" else nodes,)
        return Draws(
            1 - torch.rand(len(self.reg_weight), device=device),
            torch.randperm(nodes, device=device),
            torch.randint(2**62, pairs, device=device),
            torch.randint(nodes, pairs, device=device),
        )

    def forward(self, draws: Draws) -> Tensor:
        z, corrupted = map(self.prelu, self.convolve(draws.permutation))
        direction = self.reg_weight @ draws.r
        reg = softplus(-(z @ direction)).mean() + softplus(corrupted @ direction).mean()
        if self.model == "co":
            pulled, pushed = self.edges_and_others(z, draws)
            return (softplus(-pulled).mean() + softplus(pushed).mean()) / 2 + reg
        anchor = self.aggregate(z) if self.model == "ml" else z
        positive = z if self.model == "ml" else z.index_select(0, self.closest(z, draws.choices))
        pulled = softplus(-(anchor * positive).sum(1)).mean()
        return pulled + softplus((anchor * z.index_select(0, draws.negatives)).sum(1)).mean() + reg

    # torch.compile cannot trace sparse tensors, so it gets the dense stretches between these.
    @torch.compiler.disable
    def convolve(self, permutation: Tensor) -> list[Tensor]:
        if self.order == "one X W":
            h = self.times_x(self.conv.lin.weight.T)
            return [self.aggregate(v) + self.conv.bias for v in (h, h.index_select(0, permutation))]
        if self.rows is None:
            shuffled = self.x.index_select(0, permutation)
        else:
            shuffled = _to_torch(self.rows[permutation.cpu().numpy()], self.x.device)
        if self.aggregated is not None:
            views = self.aggregated, self.aggregate(shuffled)
            return [torch.addmm(self.conv.bias, view, self.conv.lin.weight.T) for view in views]
        return [self.conv(x, self.adj_t) for x in (self.x, shuffled)]

    @torch.compiler.disable
    def aggregate(self, x: Tensor) -> Tensor:
        return self.times_a(x)

    @torch.compiler.disable
    def closest(self, z: Tensor, choices: Tensor) -> Tensor:
        nodes = torch.arange(len(z), device=z.device)
        order = _dots(z.detach(), self.targets, self.sources).argsort(descending=True, stable=True)
        ranked = self.sources[order[self.targets[order].argsort(stable=True)]]
        degrees = torch.bincount(self.targets, minlength=len(z))
        places = degrees.cumsum(0) - degrees + choices % degrees.clamp(1, LC().k)
        return ranked[places.clamp(max=len(ranked) - 1)].where(degrees > 0, nodes)

    @torch.compiler.disable
    def edges_and_others(self, z: Tensor, draws: Draws) -> tuple[Tensor, Tensor]:
        pairs = (draws.choices % len(z) * len(z) + draws.negatives).sort().values
        return _dots(z, self.targets, self.sources), _dots(z, pairs // len(z), pairs % len(z))


def _dots(z: Tensor, sorted_rows: Tensor, columns: Tensor) -> Tensor:
    """As a sampled product. Gathering both ends, as PyG's GAE does, takes 19 GB on arxiv."""
    indptr = torch.searchsorted(sorted_rows, torch.arange(len(z) + 1, device=z.device))
    zeros, shape = z.new_zeros(len(columns)), (len(z), len(z))
    pattern = torch.sparse_csr_tensor(indptr, columns, zeros, shape, check_invariants=False)
    return torch.sparse.sampled_addmm(pattern, z, z.T).values().clone()  # Dynamo fails on the view.


def fused(graph: Graph, dim: int, model: str = "ml", bfloat16: bool = False) -> OnWholeGraph:
    """What Embedder(model, preset="paper") trains. LC is in its last round, with every seed."""
    rule = RULES[model]()
    rule.rounds = 1
    return OnWholeGraph(graph, rule, Recipe(dim, 1, LEARNING_RATE, bfloat16=bfloat16))


def check_agreement(ours: OnWholeGraph, peer: PygModel, tolerance: float) -> None:
    """Gives the peer our weights and draws, and compares the loss and gradients."""
    weight, bias, slope, reg_weight = ours.learner.parameters()
    theirs = (peer.conv.lin.weight, peer.conv.bias, peer.prelu.weight, peer.reg_weight)
    with torch.no_grad():
        for target, source in zip(theirs, (weight.T, bias, slope, reg_weight), strict=True):
            target.copy_(source)
    expected = peer(_draws_of(ours, peer.model))
    wanted = expected.detach(), *torch.autograd.grad(expected, theirs)
    loss = ours.loss()
    grad_weight, *grads = torch.autograd.grad(loss, (weight, bias, slope, reg_weight))
    check_close((loss, grad_weight.T, *grads), wanted, tolerance, "crgnn and PyG")


def _draws_of(ours: OnWholeGraph, model: str) -> Draws:
    rng, graph = copy.deepcopy(ours.learner.rng), ours.graph
    r = ops.random_uniform(len(ours.learner.reg.weight), next(rng))
    permutation = ops.random_permutation(nodes := graph.num_nodes, next(rng))
    if model == "co":
        pairs = ours.rule.pairs(graph, r, graph.edge_index, rng)
        assert pairs.negative_anchors is not None
        return Draws(r, permutation, pairs.negative_anchors, pairs.negatives[:, 0])
    choices = ops.random_integers(2**62, nodes, next(rng)) if model == "lc" else permutation
    return Draws(r, permutation, choices, ops.random_integers(nodes, nodes, next(rng)))

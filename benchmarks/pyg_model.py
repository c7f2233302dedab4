"""ML with Contrast-Reg in PyTorch Geometric: the benchmark's peer, and an oracle for the tests."""

import copy
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import spmm, to_torch_csr_tensor

from benchmarks.harness import check_close
from crgnn import Graph, ops
from crgnn.nn import GCN, ML
from crgnn.training.objective import BoundEncoder, Objective


def _to_torch(matrix: sp.csr_array, device: torch.device) -> Tensor:
    parts = (matrix.indptr, matrix.indices, matrix.data)
    indptr, indices, values = (torch.from_numpy(part).to(device) for part in parts)
    return torch.sparse_csr_tensor(indptr, indices, values, matrix.shape, check_invariants=False)


class PygML(torch.nn.Module):
    """One GCNConv on a CSR adjacency that is normalised once.

    `sparse_features` keeps X in CSR. `share_product` borrows an idea of crgnn's: it takes GCNConv
    apart to compute X W once for both views.
    """

    def __init__(
        self, graph: Graph, dim: int, *, sparse_features: bool = False, share_product: bool = False
    ) -> None:
        super().__init__()
        edges, weights = gcn_norm(graph.edge_index, graph.edge_weight, graph.num_nodes)
        self.adj_t = to_torch_csr_tensor(edges.flip(0), weights, graph.num_nodes)
        self.rows = sp.csr_array(graph.features)
        self.x: Any = (
            _to_torch(self.rows, graph.device)
            if sparse_features
            else graph.feature_tensor(dense=True)
        )
        self.sparse_features, self.share_product = sparse_features, share_product
        self.conv = GCNConv(graph.num_features, dim, normalize=False)
        self.prelu = torch.nn.PReLU(dim)
        self.reg_weight = torch.nn.Parameter(torch.empty(dim, dim).uniform_(-1, 1) / dim**0.5)
        self.to(graph.device)

    def draw(self) -> tuple[Tensor, Tensor, Tensor]:
        """The random inputs of one step."""
        nodes, device = self.x.shape[0], self.x.device
        r = 1 - torch.rand(len(self.reg_weight), device=device)
        return (
            r,
            torch.randperm(nodes, device=device),
            torch.randint(nodes, (nodes,), device=device),
        )

    def forward(self, r: Tensor, permutation: Tensor, negatives: Tensor) -> Tensor:
        z, corrupted = map(self.prelu, self.convolve(permutation))
        direction = self.reg_weight @ r
        reg = softplus(-(z @ direction)).mean() + softplus(corrupted @ direction).mean()
        anchor = self.aggregate(z)
        pulled = softplus(-(anchor * z).sum(1)).mean()
        pushed = softplus((anchor * z.index_select(0, negatives)).sum(1)).mean()
        return pulled + pushed + reg

    def convolve_one_product(self, permutation: Tensor) -> list[Tensor]:
        h = self.conv.lin(self.x)
        return [self.aggregate(v) + self.conv.bias for v in (h, h.index_select(0, permutation))]

    # torch.compile cannot trace sparse tensors, so it gets the dense stretches between these two.
    @torch.compiler.disable
    def convolve(self, permutation: Tensor) -> list[Tensor]:
        if self.share_product:
            return self.convolve_one_product(permutation)
        if self.sparse_features:
            shuffled = _to_torch(self.rows[permutation.cpu().numpy()], self.x.device)
        else:
            shuffled = self.x.index_select(0, permutation)
        return [self.conv(x, self.adj_t) for x in (self.x, shuffled)]

    @torch.compiler.disable
    def aggregate(self, x: Tensor) -> Tensor:
        return spmm(self.adj_t, x)


class PygEdgeListML(PygML):
    """On an edge list that is normalised once, with one X W. torch.compile can trace all of it."""

    def __init__(self, graph: Graph, dim: int) -> None:
        super().__init__(graph, dim)
        self.edges, self.weights = gcn_norm(graph.edge_index, graph.edge_weight, graph.num_nodes)

    def convolve(self, permutation: Tensor) -> list[Tensor]:
        return self.convolve_one_product(permutation)

    def aggregate(self, x: Tensor) -> Tensor:
        return self.conv.propagate(self.edges, x=x, edge_weight=self.weights)


def fused_ml(graph: Graph, dim: int) -> Objective:
    """What Embedder(model="ml", preset="paper") trains."""
    encoder = BoundEncoder(GCN(graph.num_features, dim), graph, unit_features=False)
    return Objective(graph, encoder, ML(), dim, 1.0, ops.SeedSequence(0, device=graph.device))


def check_agreement(objective: Objective, peer: PygML, tolerance: float) -> None:
    """Gives the peer the objective's weights and draws, and compares the loss and gradients."""
    weight, bias, slope, reg_weight = objective.parameters()
    theirs = (peer.conv.lin.weight, peer.conv.bias, peer.prelu.weight, peer.reg_weight)
    with torch.no_grad():
        for target, source in zip(theirs, (weight.T, bias, slope, reg_weight), strict=True):
            target.copy_(source)
    rng, nodes = copy.deepcopy(objective.rng), objective.graph.num_nodes
    r = ops.random_uniform(len(bias), next(rng))
    permutation = ops.random_permutation(nodes, next(rng))
    expected = peer(r, permutation, ops.random_integers(nodes, nodes, next(rng)))
    loss = objective(objective.seeds(share=1))
    grad_weight, *grads = torch.autograd.grad(loss, (weight, bias, slope, reg_weight))
    pairs = zip(
        (loss, grad_weight.T, *grads),
        (expected, *torch.autograd.grad(expected, theirs)),
        strict=True,
    )
    for ours, wanted in pairs:
        check_close(ours, wanted, tolerance, "crgnn and PyG")

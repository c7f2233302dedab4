"""Times an epoch of a GCN on a typed graph, against the same model in HeteroConv."""

import copy
from dataclasses import replace
from functools import partial
from itertools import product
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch_geometric.nn import HeteroConv, SimpleConv

import crgnn
from benchmarks import stock
from benchmarks.epoch import TOLERANCE, crgnn_epoch, pyg_epoch
from benchmarks.harness import Run, check_close, pooled, race, wall_clock
from benchmarks.report import Report, new_parser, print_table
from benchmarks.training import OnWholeGraph
from benchmarks.typed_graphs import GRAPHS, load_typed
from crgnn import ops
from crgnn.features.rows import FeatureRows
from crgnn.graph import with_features
from crgnn.nn import ML

ByType = dict[str, Tensor]


class Draws(NamedTuple):
    r: Tensor
    permutations: ByType
    negatives: ByType


class KeptTranspose(SimpleConv):
    """Its adjacency is a product that keeps the transpose for the backward pass."""

    def forward(self, x: Any, times: Any) -> Tensor:
        return times(x[0] if isinstance(x, tuple) else x)


class HeteroModel(torch.nn.Module):
    """ML with Contrast-Reg. A relation is a block of Â in CSR, and the self-loops are a scaling.

    It aggregates before the dense product, and computes Â X once. `tuned` also keeps transposes.
    """

    def __init__(self, graph: crgnn.Graph, dim: int, tuned: bool) -> None:
        super().__init__()
        assert graph.node_types.several
        device, whole = graph.device, graph.adjacency.to("cpu")
        parts = tuple(part.numpy() for part in (whole.values, whole.indices, whole.indptr))
        a = sp.csr_array(parts, whole.shape, copy=True)
        self.nodes = {name: graph.nodes_of_type(name) for name in graph.node_types.names}
        loops, features = torch.tensor(a.diagonal()[:, None]), torch.tensor(graph.features)
        a.setdiag(0)
        a.eliminate_zeros()
        self.loops = {name: loops[nodes].to(device) for name, nodes in self.nodes.items()}
        self.x = {name: features[nodes].to(device) for name, nodes in self.nodes.items()}
        self.blocks = {}
        for source, target in product(self.nodes, repeat=2):
            if (block := a[self.nodes[target]][:, self.nodes[source]]).nnz:
                matrix = ops.SparseMatrix.from_scipy(block).to(device)
                self.blocks[source, "to", target] = (stock.prepared if tuned else stock.torch_csr)(
                    matrix
                )
        self.conv = HeteroConv(
            {key: (KeptTranspose if tuned else SimpleConv)() for key in self.blocks}
        )
        self.linear, self.prelu = torch.nn.Linear(graph.num_features, dim), torch.nn.PReLU(dim)
        self.reg_weight = torch.nn.Parameter(torch.empty(dim, dim).uniform_(-1, 1) / dim**0.5)
        self.to(device)
        self.aggregated = self.aggregate(self.x)

    def draw(self) -> Draws:
        device, sizes = self.reg_weight.device, {n: len(x) for n, x in self.x.items()}
        return Draws(
            1 - torch.rand(len(self.reg_weight), device=device),
            {n: torch.randperm(size, device=device) for n, size in sizes.items()},
            {n: torch.randint(size, (size,), device=device) for n, size in sizes.items()},
        )

    def forward(self, draws: Draws) -> Tensor:
        shuffled = {n: x.index_select(0, draws.permutations[n]) for n, x in self.x.items()}
        z, corrupted = (
            {name: self.prelu(self.linear(x)) for name, x in view.items()}
            for view in (self.aggregated, self.aggregate(shuffled))
        )
        direction, contexts = self.reg_weight @ draws.r, self.aggregate(z)
        sums = [
            softplus(-(own @ direction)).sum()
            + softplus(corrupted[name] @ direction).sum()
            + softplus(-(contexts[name] * own).sum(1)).sum()
            + softplus((contexts[name] * own.index_select(0, draws.negatives[name])).sum(1)).sum()
            for name, own in z.items()
        ]
        return torch.stack(sums).sum() / sum(map(len, z.values()))

    def aggregate(self, x: ByType) -> ByType:
        messages = self.convolve(x)
        return {name: torch.addcmul(messages[name], self.loops[name], x[name]) for name in x}

    @torch.compiler.disable  # It cannot trace sparse tensors.
    def convolve(self, x: ByType) -> ByType:
        return self.conv(x, self.blocks)


def check_agreement(ours: OnWholeGraph, peer: HeteroModel) -> None:
    """Gives the peer our weights and draws, and compares the loss and gradients."""
    weight, bias, slope, reg_weight = own = list(ours.learner.parameters())
    theirs = peer.linear.weight, peer.linear.bias, peer.prelu.weight, peer.reg_weight
    with torch.no_grad():
        for target, source in zip(theirs, (weight.T, bias, slope, reg_weight), strict=True):
            target.copy_(source)
    rng, batch, types = copy.deepcopy(ours.learner.rng), ours.batch(), ours.graph.node_types
    r = ops.random_uniform(len(reg_weight), next(rng))
    drawn = batch.random_permutation(next(rng)), types.random_like(batch.examples, 1, next(rng))
    local = ({n: d.ravel()[nodes] - nodes[0] for n, nodes in peer.nodes.items()} for d in drawn)
    expected, loss = peer(Draws(r, *local)), ours.loss()
    grad_weight, *grads = torch.autograd.grad(loss, own)
    wanted = expected.detach(), *torch.autograd.grad(expected, theirs)
    check_close((loss, grad_weight.T, *grads), wanted, TOLERANCE, "crgnn and PyG")


def contenders(given: crgnn.Graph, device: torch.device, compiled: bool) -> dict[str, Run]:
    """Both get the features and the edge weights that the default prepares."""
    model = crgnn.Embedder("ml", epochs=0, random_state=0, device="cpu").fit(given).fitted_model_
    prepared = model.features.reduce(model.encode(given))
    x = FeatureRows(prepared, model.recipe, prepared.device).all(dense=True)
    graph = with_features(prepared, np.asarray(x)).to(device)
    dim = model.recipe.encoder_dim
    recipe = replace(model.recipe, dim=dim, own_features=0, components=0, unit_features=False)
    ours = partial(OnWholeGraph, graph, ML(), recipe)
    peers = {"HeteroConv": HeteroModel(graph, dim, tuned=False)}
    peers["HeteroConv, kept transposes"] = HeteroModel(graph, dim, tuned=True)
    if compiled:
        torch.compiler.reset()
        peers["HeteroConv, kept transposes, compiled"] = peer = HeteroModel(graph, dim, tuned=True)
        peer.compile()
    runs = {"crgnn": pooled(crgnn_epoch(ours()))}
    for name, peer in peers.items():
        check_agreement(ours(), peer)
        runs[name] = pyg_epoch(peer)
    return runs


def main() -> None:
    parser = new_parser(__doc__, GRAPHS)
    parser.add_argument("--rounds", type=int, default=3, help="turns of each contender")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    report = Report(options, "torch-geometric")
    lines, ratios = [], []
    for name in options.graphs:
        runs = contenders(load_typed(name), report.device, not options.no_compile)
        timings = race(runs, options.rounds, wall_clock(report.device), warm=True)
        report.add_timings(timings, graph=name)
        ours, *peers = (timing.median for timing in timings.values())
        ratios.append([peers[0] / ours, min(peers) / ours])
        lines.append([name, f"{ours:.0f}", *(f"{ratio:.1f}" for ratio in ratios[-1])])
    means = (f"{geometric_mean(column):.1f}" for column in zip(*ratios, strict=True))
    lines.append(["**Geometric mean**", "", *means])
    print_table(["Graph", "crgnn, ms", "HeteroConv, ×", "HeteroConv at its best, ×"], lines)


if __name__ == "__main__":
    main()

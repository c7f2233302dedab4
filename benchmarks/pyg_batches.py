"""ML with Contrast-Reg on PyG's NeighborLoader: the peer of the mini-batch benchmark."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import prelu, softplus
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import spmm

from benchmarks.harness import check_close
from crgnn import Graph
from crgnn.inference.passes import Layerwise
from crgnn.nn import GCN, ML
from crgnn.objectives import Encoder
from crgnn.recipe import Recipe
from crgnn.runtime.plan import Plan


class PygBatchML(torch.nn.Module):
    """It borrows two savings of crgnn's: a layer computes only the rows that the next one reads,
    and aggregates before it multiplies. Plain convolutions would embed every sampled node.
    """

    def __init__(self, graph: Graph, recipe: Recipe, plan: Plan) -> None:
        super().__init__()
        self.recipe, self.plan, dim = recipe, plan, recipe.encoder_dim
        self.weights: Any = GCN(graph.num_features, dim, recipe.layers)
        self.reg_weight = torch.nn.Parameter(torch.empty(dim, dim).uniform_(-1, 1) / dim**0.5)
        degrees = torch.from_numpy(graph.topology.incoming.indptr).diff().float()
        self.data = Data(torch.from_numpy(graph.features), graph.edge_index, degrees=degrees)

    def loader(self, workers: int, partners: int = ML.partners) -> Iterator[Data]:
        hops = [partners, *self.plan.fanouts]
        ahead = {"prefetch_factor": 1, "persistent_workers": True} if workers else {}
        size = self.plan.batch_size
        loader = NeighborLoader(
            self.data,
            hops,
            batch_size=size,
            shuffle=True,
            is_sorted=True,
            num_workers=workers,
            **ahead,
        )
        while True:
            yield from loader

    def blocks(self, batch: Data) -> list[tuple[Tensor, Tensor]]:
        """For each hop from the seeds, its neighbours' matrix and the weights of its self-loops."""
        sources, targets = batch.edge_index
        indptr = torch.searchsorted(targets, torch.arange(batch.num_nodes + 1))
        drawn = indptr.diff()
        if self.recipe.mean:
            loops = 1 / (drawn + 1)
            values = loops[targets]
        else:
            loops = 1 / (batch.degrees + 1)
            values = (loops.sqrt() * batch.degrees / drawn)[targets] * loops.sqrt()[sources]
        rows, blocks = batch.batch_size, []
        for _ in range(self.recipe.layers + 1):
            end = int(indptr[rows])
            cols = max(rows, int(sources[:end].max()) + 1)
            parts = (indptr[: rows + 1], sources[:end], values[:end], (rows, cols))
            blocks.append(
                (torch.sparse_csr_tensor(*parts, check_invariants=False), loops[:rows, None])
            )
            rows = cols
        return blocks

    def encode(self, x: Tensor, blocks: list[tuple[Tensor, Tensor]]) -> Tensor:
        for layer, block in zip(self.weights.layers, reversed(blocks), strict=True):
            x = prelu(torch.addmm(layer.bias, _aggregate(x, *block), layer.weight), layer.slope)
        return x

    def forward(self, batch: Data) -> Tensor:
        around, *blocks = self.blocks(batch)
        z = self.encode(batch.x, blocks)
        corrupted = self.encode(batch.x.index_select(0, torch.randperm(len(batch.x))), blocks)
        direction = self.reg_weight @ (1 - torch.rand(len(self.reg_weight)))
        reg = softplus(-(z @ direction)).mean() + softplus(corrupted @ direction).mean()
        anchor = _aggregate(z, *around)
        negatives = z.index_select(0, torch.randint(len(z), (len(anchor),)))
        pulled = softplus(-(anchor * z[: len(anchor)]).sum(1)).mean()
        return pulled + softplus((anchor * negatives).sum(1)).mean() + self.recipe.reg_weight * reg


def _aggregate(x: Tensor, neighbours: Tensor, loops: Tensor) -> Tensor:
    return torch.addcmul(spmm(neighbours, x), loops, x[: len(loops)])


def check_agreement(graph: Graph, recipe: Recipe, plan: Plan) -> None:
    """The two samplers draw otherwise, so they are compared where both take every neighbour."""
    plan = replace(plan, fanouts=(-1,) * recipe.layers)
    peer = PygBatchML(graph, recipe, plan)
    batch = next(peer.loader(workers=0, partners=-1))
    theirs = peer.encode(batch.x, peer.blocks(batch)[1:])
    encoder = Encoder(peer.weights, graph.num_features, recipe.encoder_dim)
    ours = Layerwise(encoder, graph, recipe).embed()
    check_close(ours[batch.n_id[: len(theirs)]], theirs, 1e-4, "crgnn and PyG")

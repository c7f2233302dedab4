"""The loss of one full-batch step."""

import inspect
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from crgnn import ops
from crgnn.devices import generators
from crgnn.graph import Graph
from crgnn.nn import CO, GCN, LC, ML, ContrastModel, ContrastReg, Pairs
from crgnn.ops import SeedSequence
from crgnn.ops._checks import check_at_least, sum_dtype

# Nodes × width. Above it the kernels should outlast their launches, and a CUDA graph would only
# hold on to memory.
_LARGEST_REPLAYED = 2**24
WATCHED_NODES = 4096  # The norms of all the nodes would cost a pass over z at every step.


class BoundEncoder(torch.nn.Module):
    """An encoder with one graph's inputs, in the form that it takes.

    A GCN gets the features and Â, or the mean. Any other module is called as PyG's are: with dense
    features, the edge index and `edge_weight`, if its forward method requires that, or takes it and
    the graph is weighted.
    """

    def __init__(
        self, encoder: torch.nn.Module, graph: Graph, unit_features: bool, mean: bool = False
    ) -> None:
        super().__init__()
        self.encoder: Any = encoder.to(graph.device, torch.float32)
        # A subclass with its own forward method is not what forward_with_reg computes.
        self.fused = type(encoder).forward is GCN.forward
        self.x: Any = graph.feature_tensor(dense=not self.fused, unit_rows=unit_features)
        uncompiled = getattr(encoder, "_orig_mod", encoder)
        self.edges: Any = (
            graph.edge_index
            if not isinstance(uncompiled, GCN)
            else (graph.mean_adjacency if mean else graph.adjacency)
        )
        argument = inspect.signature(uncompiled.forward).parameters.get("edge_weight")
        weighted = argument and (argument.default is argument.empty or graph.weighted)
        self.extras = {"edge_weight": graph.edge_weight} if weighted else {}

    def forward(self) -> Tensor:
        return self.encoder(self.x, self.edges, **self.extras)

    def with_reg(self, reg: ContrastReg, rng: SeedSequence) -> tuple[Tensor, Tensor]:
        """The embeddings and their Contrast-Reg loss."""
        if self.fused:
            return fused_with_reg(self.encoder, self.x, self.edges, reg, rng, self._aggregated)
        direction_seed, shuffle_seed = next(rng), next(rng)
        z = self()
        corrupted = self.encoder(ops.shuffle_rows(self.x, shuffle_seed), self.edges, **self.extras)
        return z, reg(z, corrupted, direction_seed)

    @cached_property
    def _aggregated(self) -> Tensor | None:
        """Â X, where every step would compute it."""
        first, *others = self.encoder.layers
        useful = not others and first.aggregates_first(self.x, self.edges)
        return ops.spmm(self.edges, self.x) if useful else None

    @torch.no_grad()
    def embed(self) -> Tensor:
        """The embeddings with dropout and the like switched off."""
        training = self.encoder.training
        z = self.eval()()
        self.train(training)
        if not isinstance(z, Tensor) or z.ndim != 2 or len(z) != self.x.shape[0]:
            raise ValueError("the encoder must return one tensor with a row for each node")
        return z


def fused_with_reg(
    gcn: GCN,
    x: Any,
    adjacency: Any,
    reg: ContrastReg,
    rng: SeedSequence,
    aggregated: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    direction = reg.direction(next(rng))
    permutation = ops.random_permutation(x.shape[0], next(rng))
    return gcn.forward_with_reg(x, adjacency, direction, permutation, aggregated=aggregated)


class Objective(torch.nn.Module):
    """NCE on a model's pairs, plus Contrast-Reg: lines 3 to 5 of Algorithm 1."""

    norms: Tensor  # Of the last call's embeddings, on evenly spaced nodes.

    def __init__(
        self,
        graph: Graph,
        encoder: Any,  # A BoundEncoder, unless _loss_of is overridden.
        model: ContrastModel,
        dim: int,
        reg_weight: float,
        rng: SeedSequence,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        self._autocast = bfloat16
        self.graph, self.encoder, self.model = graph, encoder, model
        self.reg, self.reg_weight, self.rng = ContrastReg(dim), reg_weight, rng
        check_at_least("rounds", model.rounds, 1)
        model.build(dim)
        self.to(rng.state.device, torch.float32)
        # A user's own encoder or rule may read values on the host, which a replay would not repeat.
        built_in = type(encoder.encoder) is GCN and type(model) in (LC, ML, CO)
        self.worth_replaying = built_in and graph.num_nodes * dim <= _LARGEST_REPLAYED

    def seeds(self, share: float) -> Tensor:
        return self.model.seeds(self.graph, self.encoder.embed, share)

    def forward(self, seeds: Any) -> Tensor:
        # A cached cast of the weights would outlive their update in a CUDA graph.
        kind = self.rng.state.device.type
        with (
            torch.autocast(kind, torch.bfloat16, cache_enabled=False)
            if self._autocast
            else nullcontext()
        ):
            return self._loss_of(seeds)

    def _loss_of(self, seeds: Any) -> Tensor:
        z, reg_loss = (
            self.encoder.with_reg(self.reg, self.rng) if self.reg_weight else (self.encoder(), 0)
        )
        return self._loss(self.graph, z, seeds, reg_loss)

    def snapshot(self) -> dict[str, Tensor]:
        """Copies of the weights, and of the state of every source of random numbers."""
        weights = {f"weights.{name}": w.clone() for name, w in self.state_dict().items()}
        torchs = {name: g.get_state() for name, g in generators(self.rng.state.device).items()}
        return weights | torchs | {"seeds": self.rng.state.clone()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.load_state_dict({name: tensors[f"weights.{name}"] for name in self.state_dict()})
        self.rng.state.copy_(tensors["seeds"])
        for name, generator in generators(self.rng.state.device).items():
            if name in tensors:  # It may have been saved on another device.
                generator.set_state(tensors[name])

    def _loss(self, graph: Graph, z: Tensor, seeds: Tensor, reg_loss: Tensor | float) -> Tensor:
        watched = z.detach()[:: -(-len(z) // WATCHED_NODES)]
        self.norms = torch.linalg.vector_norm(watched, dim=1, dtype=sum_dtype(z))
        pairs = Pairs(*self.model.pairs(graph, z, seeds, self.rng))
        nce_loss = ops.nce_loss(z, **pairs._asdict())
        return self.model.nce_weight * nce_loss + self.reg_weight * reg_loss

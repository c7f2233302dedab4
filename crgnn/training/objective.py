"""The loss of one full-batch step."""

import inspect
from typing import Any

import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph
from crgnn.nn import CO, GCN, LC, ML, ContrastModel, ContrastReg, Pairs
from crgnn.ops import SeedSequence
from crgnn.ops._checks import check_at_least

# Nodes × width. Above it the kernels should outlast their launches, and a CUDA graph would only
# hold on to memory.
_LARGEST_REPLAYED = 2**24
WATCHED_NODES = 4096  # The norms of all the nodes would cost a pass over z at every step.


class BoundEncoder(torch.nn.Module):
    """An encoder with one graph's inputs, in the form that it takes.

    A GCN gets the features and Â. Any other module is called as PyG's are: with dense features, the
    edge index and `edge_weight`, if its forward method requires that, or takes it and the graph is
    weighted.
    """

    def __init__(self, encoder: torch.nn.Module, graph: Graph, unit_features: bool) -> None:
        super().__init__()
        self.encoder: Any = encoder.to(graph.device, torch.float32)
        # A subclass with its own forward method is not what forward_with_reg computes.
        self.fused = type(encoder).forward is GCN.forward
        self.x: Any = graph.feature_tensor(dense=not self.fused, unit_rows=unit_features)
        uncompiled = getattr(encoder, "_orig_mod", encoder)
        self.edges = graph.adjacency if isinstance(uncompiled, GCN) else graph.edge_index
        argument = inspect.signature(uncompiled.forward).parameters.get("edge_weight")
        weighted = argument and (
            argument.default is argument.empty or bool((graph.edge_weight != 1).any())
        )
        self.extras = {"edge_weight": graph.edge_weight} if weighted else {}

    def forward(self) -> Tensor:
        return self.encoder(self.x, self.edges, **self.extras)

    def with_reg(self, reg: ContrastReg, rng: SeedSequence) -> tuple[Tensor, Tensor]:
        """The embeddings and their Contrast-Reg loss."""
        direction_seed, shuffle_seed = next(rng), next(rng)
        if self.fused:
            permutation = ops.random_permutation(self.x.shape[0], shuffle_seed)
            direction = reg.direction(direction_seed)
            return self.encoder.forward_with_reg(self.x, self.edges, direction, permutation)
        z = self()
        corrupted = self.encoder(ops.shuffle_rows(self.x, shuffle_seed), self.edges, **self.extras)
        return z, reg(z, corrupted, direction_seed)

    @torch.no_grad()
    def embed(self) -> Tensor:
        """The embeddings with dropout and the like switched off."""
        training = self.encoder.training
        z = self.eval()()
        self.train(training)
        if not isinstance(z, Tensor) or z.ndim != 2 or len(z) != self.x.shape[0]:
            raise ValueError("the encoder must return one tensor with a row for each node")
        return z


class Objective(torch.nn.Module):
    """NCE on a model's pairs, plus Contrast-Reg: lines 3 to 5 of Algorithm 1."""

    norms: Tensor  # Of the last call's embeddings, on evenly spaced nodes.

    def __init__(
        self,
        graph: Graph,
        encoder: BoundEncoder,
        model: ContrastModel,
        dim: int,
        reg_weight: float,
        rng: SeedSequence,
    ) -> None:
        super().__init__()
        self.graph, self.encoder, self.model = graph, encoder, model
        self.reg, self.reg_weight, self.rng = ContrastReg(dim), reg_weight, rng
        check_at_least("rounds", model.rounds, 1)
        model.build(dim)
        self.to(graph.device, torch.float32)
        # A user's own encoder or rule may read values on the host, which a replay would not repeat.
        built_in = type(encoder.encoder) is GCN and type(model) in (LC, ML, CO)
        self.worth_replaying = built_in and graph.num_nodes * dim <= _LARGEST_REPLAYED

    def seeds(self, share: float) -> Tensor:
        return self.model.seeds(self.graph, self.encoder.embed, share)

    def forward(self, seeds: Tensor) -> Tensor:
        z, reg_loss = (
            self.encoder.with_reg(self.reg, self.rng) if self.reg_weight else (self.encoder(), 0)
        )
        watched = z.detach()[:: -(-len(z) // WATCHED_NODES)]
        self.norms = torch.linalg.vector_norm(watched, dim=1)
        pairs = Pairs(*self.model.pairs(self.graph, z, seeds, self.rng))
        nce_loss = ops.nce_loss(z, **pairs._asdict())
        return self.model.nce_weight * nce_loss + self.reg_weight * reg_loss

"""The module that is trained, as an objective sees it."""

import inspect
from typing import Any

import torch
from torch import Tensor

from crgnn import ops
from crgnn.features.rows import FeatureRows
from crgnn.graph import Graph
from crgnn.nn import GCN, ContrastReg
from crgnn.ops import SeedSequence, SparseMatrix
from crgnn.ops.checks import sum_dtype
from crgnn.recipe import Recipe
from crgnn.sampling.batch import Batch

WATCHED_NODES = 4096  # The norms of all the nodes would cost a pass over z at every step.


class Encoder(torch.nn.Module):
    """The module that is being trained, as an `Objective` calls it: `encoder(batch)`.

    `Embedder` makes it. It holds no graph, so `copy.deepcopy` gives a second encoder with the same
    weights. The arguments are kept as attributes.

    Args:
        module: the GCN, or the module that `Embedder` was given.
        in_features: the width of its input.
        dim: the width of its output.
    """

    norms: Tensor  # Of the last call's embeddings, on evenly spaced nodes.

    def __init__(self, module: torch.nn.Module, in_features: int, dim: int) -> None:
        super().__init__()
        self.module: Any = module
        self.in_features, self.dim = in_features, dim
        # A subclass with its own forward method is not what forward_with_reg computes.
        self._fused = type(module).forward is GCN.forward
        uncompiled = getattr(inspect.unwrap(module.forward), "__self__", module)
        self._takes_matrix = isinstance(uncompiled, GCN)
        argument = inspect.signature(uncompiled.forward).parameters.get("edge_weight")
        self._takes_weights = argument is not None
        self._needs_weights = argument is not None and argument.default is argument.empty

    def forward(self, batch: Batch, x: Tensor | SparseMatrix | None = None) -> Tensor:
        """Embeds the nodes of `batch.graph`.

        Args:
            batch: the step's batch.
            x: an input to read in place of `batch.x`, of the same shape.

        Returns:
            The embeddings, with a row for each node.
        """
        return self.watched(self._run(batch, batch.x if x is None else x))

    def with_reg(self, batch: Batch, reg: ContrastReg, rng: SeedSequence) -> tuple[Tensor, Tensor]:
        """Embeds the nodes of `batch.graph`, and computes their Contrast-Reg loss.

        Args:
            batch: the step's batch.
            reg: the regulariser.
            rng: a supply of random seeds, for the direction and the shuffle.

        Returns:
            z: the embeddings.
            loss: their Contrast-Reg loss.
        """
        direction_seed, shuffle_seed = next(rng), next(rng)
        if not self._fused:
            x: Any = batch.x
            z, corrupted = self(batch), self._run(batch, ops.shuffle_rows(x, shuffle_seed))
            return z, reg(z, corrupted, direction_seed)
        z, loss = self.module.forward_with_reg(
            batch.x,
            batch.edges,
            reg.direction(direction_seed),
            batch.random_permutation(shuffle_seed),
            aggregated=batch.aggregated if self._aggregates_first(batch) else None,
        )
        return self.watched(z), loss

    def _aggregates_first(self, batch: Batch) -> bool:
        first, *others = self.module.layers
        return not others and first.aggregates_first(batch.x, batch.first_matrix)

    def _run(self, batch: Batch, x: Tensor | SparseMatrix) -> Tensor:
        if self._needs_weights or (self._takes_weights and batch.graph.weighted):
            return self.module(x, batch.edges, edge_weight=batch.graph.edge_weight)
        return self.module(x, batch.edges)

    def watched(self, z: Tensor) -> Tensor:
        """Notes the norms for `norm_curve_`. Calling the encoder does this.

        Args:
            z: a step's embeddings.

        Returns:
            z itself.
        """
        watched = z.detach()[:: -(-len(z) // WATCHED_NODES)]
        self.norms = torch.linalg.vector_norm(watched, dim=1, dtype=sum_dtype(z))
        return z

    def whole_batch(self, prepared: Graph, recipe: Recipe) -> Batch:
        """Makes the one batch that holds a whole graph. The training loop calls this.

        A GCN gets Â, or the mean. Any other module gets dense features and the edge index.

        Args:
            prepared: the graph, with its features prepared.
            recipe: the settings of the fit.

        Returns:
            The batch, with no examples yet.
        """
        x = FeatureRows(prepared, recipe, prepared.device).all(dense=not self._fused)
        takes_matrix, topology = self._takes_matrix, prepared.topology
        edges = topology.layer_matrix(recipe.mean) if takes_matrix else prepared.edge_index
        return Batch(prepared, x, edges, x_types=prepared.node_types)

    @torch.no_grad()
    def embed(self, batch: Batch) -> Tensor:
        """Embeds the nodes with no gradient, and with dropout and the like switched off.

        Args:
            batch: the step's batch.

        Returns:
            The embeddings, with a row for each node of `batch.graph`.
        """
        training = self.module.training
        self.eval()
        z = self._run(batch, batch.x)
        self.train(training)
        if not isinstance(z, Tensor) or z.ndim != 2 or len(z) != batch.graph.num_nodes:
            raise ValueError("the encoder must return one tensor with a row for each node")
        return z

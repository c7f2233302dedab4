"""A batch, and the samplers that make them."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, Self

import torch
from torch import Tensor

from crgnn import ops
from crgnn.graph import Graph, NodeTypes
from crgnn.ops import SparseMatrix
from crgnn.runtime.workers import Workers

_NO_EXAMPLES = torch.empty(0, dtype=torch.int64, device="cpu")  # As in inference.


@dataclass(frozen=True, eq=False)
class Batch:
    """What one step sees: the whole graph, or the part that a mini-batch holds.

    Attributes:
        graph: the nodes that get an embedding, numbered as the rows of the encoder's output.
        x: the encoder's input. Its first rows are those nodes', and in a mini-batch their sampled
            neighbours' follow. It may be a `SparseMatrix`; `x.to_dense()` serves for both forms.
        edges: the encoder's second argument. In a mini-batch it is a matrix for each layer.
        examples: this step's part of `Objective.examples`, numbered as the nodes of `graph`.
    """

    graph: Graph
    x: Tensor | SparseMatrix
    edges: Any
    examples: Tensor = _NO_EXAMPLES
    size: int = 1  # Its weight in the epoch's mean: in a mini-batch, all the workers' examples.
    share: float = 1  # This worker's. At 0 it has a stand-in, to keep in step with the others.
    seed: int | None = None  # Of the step's random draws, unless they go on from the last step's.
    x_types: NodeTypes | None = None  # Of the rows of x.

    @property
    def first_matrix(self) -> SparseMatrix:
        """What a GCN's first layer aggregates with."""
        return self.edges[0] if isinstance(self.edges, list) else self.edges

    def to(self, device: torch.device) -> Self:
        """Moves a mini-batch. The sampler calls this.

        Args:
            device: where training runs.

        Returns:
            The same batch on that device.
        """
        x = self.x
        x = x.to(device, non_blocking=True) if isinstance(x, Tensor) else x.to(device)
        edges, examples = [block.to(device) for block in self.edges], self.examples.to(device)
        return replace(self, graph=self.graph.to(device), x=x, edges=edges, examples=examples)

    def random_permutation(self, seed: Tensor) -> Tensor:
        """Draws a shuffle of the rows of x, in which each row stays within its node's type.

        Args:
            seed: a random seed, such as `next(rng)`.

        Returns:
            The row numbers in their new order.
        """
        if self.x_types:
            return self.x_types.random_permutation(seed)
        return ops.random_permutation(self.x.shape[0], seed)

    @cached_property
    def aggregated(self) -> Tensor:
        """The product of `first_matrix` and a dense x. The whole graph's serves every step."""
        assert isinstance(self.x, Tensor)
        return ops.spmm(self.first_matrix, self.x)


Batches = Generator[Batch, None, None]


class Sampler(Protocol):
    workers: Workers
    exact: bool  # Whether every step is the same batch, so that its loss is the whole graph's.
    round_seed: int | None  # Of the draws that pick a round's examples, as `Batch.seed`.

    @property
    def graph(self) -> Graph:
        """The one to pick examples from."""

    def steps(self, examples: Tensor) -> int:
        """Of an epoch."""

    def batches(self, examples: Tensor, epochs: range, skipped: int) -> Batches:
        """On the device, without the first `skipped`."""


class WholeGraph:
    exact = True
    round_seed: int | None = None

    def __init__(self, batch: Batch) -> None:
        self._batch, self.graph, self.workers = batch, batch.graph, Workers(batch.graph.device)

    def steps(self, examples: Tensor) -> int:
        return 1

    def batches(self, examples: Tensor, epochs: range, skipped: int) -> Batches:
        batch = replace(self._batch, examples=examples)
        return (batch for _ in epochs)

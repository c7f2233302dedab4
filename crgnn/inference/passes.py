"""The encoder's output for every node, from all its neighbours: in one pass, or layer by layer."""

from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor

from crgnn.features.rows import FeatureRows
from crgnn.graph import Graph
from crgnn.inference.column_blocks import ByRows, ColumnBlocks, OfSlice, build, empty_column_block
from crgnn.objectives import Batch, Encoder
from crgnn.ops import SparseMatrix
from crgnn.ops.buffers import empty
from crgnn.ops.series import product
from crgnn.ops.sparse import identity_matrix
from crgnn.recipe import Recipe
from crgnn.runtime.footprint import column_block_width
from crgnn.runtime.progress import counting
from crgnn.runtime.row_blocks import row_blocks


class OnePass:
    """The whole graph as one batch, on its device."""

    def __init__(self, encoder: Encoder, prepared: Graph, recipe: Recipe) -> None:
        self._encoder, self._recipe = encoder, recipe
        self.graph, self.device, self.run = prepared, prepared.device, prepared.run

    @cached_property
    def batch(self) -> Batch:
        return self._encoder.whole_batch(self.graph, self._recipe)

    def embed(self) -> Tensor:
        return self._encoder.embed(self.batch)

    def encoded(self) -> ColumnBlocks:
        return ColumnBlocks([self.embed().float()], self.device)

    def by_rows(self, half: bool) -> ColumnBlocks:
        return self.encoded()

    def build(self, width: int, compute: OfSlice, half: bool = False) -> ColumnBlocks:
        """Another matrix, from a function that gives some of its columns."""
        return ColumnBlocks([compute(slice(0, width))], self.device)


class Layerwise:
    """A GCN a layer at a time and a column block at a time. Its inputs stay on the host.

    Workers that each have the whole graph share out the blocks. With stored edges, each computes
    its own rows of every block.
    """

    def __init__(self, encoder: Encoder, prepared: Graph, recipe: Recipe) -> None:
        self._encoder, self.run, stored = encoder, prepared.run, prepared.topology.is_stored
        self._sharing = self.run.alone() if stored else self.run
        self._size = prepared.topology.partition.size
        self._most = column_block_width(prepared.num_nodes, stored)
        self.graph, self.device = prepared.to("cpu"), prepared.device
        self._rows, self._mean = FeatureRows(prepared, recipe, self.device), recipe.mean

    def embed(self) -> Tensor:
        encoded = self.encoded()
        z = torch.from_numpy(self.run.spacious(encoded.nodes, encoded.width))
        for rows in row_blocks(*z.shape):
            torch.cat([part[rows] for part in encoded.parts], dim=1, out=z[rows])
        return z

    @torch.no_grad()
    def encoded(self) -> ColumnBlocks:
        x: Any = self._rows
        adjacency = self.graph.topology.layer_matrix(self._mean).to(self.device)
        for layer in self._encoder.module.layers:
            x = self.build(
                len(layer.bias), partial(_columns_of_layer, layer, x, adjacency, self._size)
            )
        return x

    def by_rows(self, half: bool) -> ByRows:
        """Of a GCN with one layer and dense features. Only Â X is stored, which is narrower."""
        (layer,), x, nodes = self._encoder.module.layers, self._rows, self._size
        adjacency = self.graph.topology.layer_matrix(self._mean).to(self.device)

        def aggregate(columns: slice) -> Tensor:
            count = columns.stop - columns.start
            block = empty_column_block(layer.weight, nodes, count, half)
            for rows in counting("encoding", list(row_blocks(nodes, x.width))):
                block[rows, :count] = cast(Tensor, x.rows(rows))[:, columns]
            return product(adjacency, block)[:, :count]

        aggregated = self.build(x.width, aggregate, half)

        @torch.no_grad()
        def embed(rows: slice) -> Tensor:
            h = layer.project(aggregated.rows(rows).float())
            return layer.aggregate(h, identity_matrix(len(h), h.device))

        return ByRows(nodes, len(layer.bias), embed)

    def build(self, width: int, compute: OfSlice, half: bool = False) -> ColumnBlocks:
        return build(self._size, width, compute, self._sharing, half, self._most)


Inference = OnePass | Layerwise


def _columns_of_layer(
    layer: Any, x: FeatureRows | ColumnBlocks, adjacency: Any, nodes: int, columns: slice
) -> Tensor:
    h = empty(layer.weight, (nodes, columns.stop - columns.start))
    for rows in counting("encoding", list(row_blocks(len(h), x.width))):
        h[rows] = layer.project(x.rows(rows), columns)
    if isinstance(adjacency, SparseMatrix):
        return layer.aggregate(h, adjacency, columns=columns)
    h = product(adjacency, h)
    for rows in row_blocks(*h.shape):
        same = identity_matrix(rows.stop - rows.start, h.device)
        h[rows] = layer.aggregate(h[rows], same, columns=columns)
    return h

"""Σ weights[k] Â^k z for the encoder's output z: whole, or along its principal directions.

The sparse products take most of a large graph's time, and z is close to a linear map of the
encoder's narrower input. With a basis V of that width, only z V is smoothed, in float16. The little
that V misses stays as it is.
"""

from functools import partial

import numpy as np
import torch
from numpy.polynomial import chebyshev
from torch import Tensor
from torch.nn.functional import normalize

from crgnn.features.rows import FeatureRows
from crgnn.graph import Graph
from crgnn.inference.column_blocks import ByRows, ColumnBlocks, empty_column_block
from crgnn.inference.passes import Inference
from crgnn.objectives import Encoder
from crgnn.ops.blocks import permutation_slice
from crgnn.ops.buffers import empty
from crgnn.ops.product import dense_times
from crgnn.ops.series import power_series
from crgnn.recipe import Recipe
from crgnn.runtime.progress import Progress, counting
from crgnn.runtime.row_blocks import row_blocks

_MOST_RIPPLE = 0.03  # As a share of a node's own weight.
_CACHE_LINE = 32  # Values of float16.
_SAMPLED_NODES, _SAMPLED_NEIGHBOURS = 4096, 32


@torch.no_grad()
def fit_basis(encoder: Encoder, prepared: Graph, recipe: Recipe, seed: int) -> Tensor | None:
    """Width × directions, from a sample of the nodes. None if the graph is too small to gain."""
    suits = recipe.blended and recipe.layers == 1 and recipe.dim > 2 * _CACHE_LINE
    if not prepared.topology.is_large or not suits or recipe.hidden_edges:
        return None
    count, device = prepared.num_nodes, prepared.device
    nodes = permutation_slice(count, seed, 0, min(count, _SAMPLED_NODES))
    block, nodes = prepared.to("cpu").topology.sample(nodes, _SAMPLED_NEIGHBOURS, seed)
    x = FeatureRows(prepared, recipe, device).take(nodes)
    z = normalize(encoder.module(x.to(device), block.to(device))).nan_to_num_()
    vectors = torch.linalg.eigh(dense_times(z.T, z).double()).eigenvectors
    directions = -(-min(recipe.components, 128) // _CACHE_LINE) * _CACHE_LINE
    return vectors.flip(1)[:, :directions].float().cpu().contiguous()


def smoothed_whole(inference: Inference, recipe: Recipe) -> ColumnBlocks:
    z, weights = inference.encoded(), recipe.smoothing
    if weights != (1,) or recipe.components:
        adjacency = inference.graph.adjacency.to(z.device)
        norms = z.norms().clamp_(min=1e-12)[:, None] if recipe.components and z.width > 1 else 1
        advance = Progress("smoothing", len(z.parts) * (len(weights) - 1)).advance

        def smoothed(narrow: Tensor) -> Tensor:
            unit = torch.div(narrow, norms, out=empty(narrow, narrow.shape))
            return power_series(adjacency, unit, weights, None, advance)

        z.update(smoothed)
    return z


def with_fewer_powers(weights: tuple[float, ...]) -> list[float]:
    """Nearly the same polynomial on [-1, 1], where the eigenvalues of a symmetric Â lie.

    This is Lanczos's economisation: its highest Chebyshev terms are small, and are dropped.
    """
    terms = chebyshev.poly2cheb(weights)
    kept = np.count_nonzero(np.abs(terms[::-1]).cumsum() > _MOST_RIPPLE * weights[0])
    return list(chebyshev.cheb2poly(terms[: max(kept, 1)]).tolist())


def smoothed_along(
    basis: Tensor, inference: Inference, recipe: Recipe, half: bool
) -> tuple[ByRows, ColumnBlocks]:
    """With the neighbours' terms, which are all that is stored."""
    symmetric = not (inference.graph.directed or recipe.mean)
    own_weight, *weights = with_fewer_powers(recipe.smoothing) if symmetric else recipe.smoothing
    z = inference.by_rows(half)
    basis, adjacency = basis.to(inference.device), inference.graph.adjacency.to(inference.device)
    progress = Progress("smoothing", basis.shape[1] * len(weights))
    shrink = len(recipe.smoothing)  # So that a hub's sums stay within float16's range.

    def from_neighbours(columns: slice) -> Tensor:
        onto = basis[:, columns] / shrink
        narrow = empty_column_block(onto, z.nodes, count := onto.shape[1], half)
        for rows in counting("encoding", list(row_blocks(z.nodes, z.width))):
            block = z.rows(rows)
            lengths = torch.linalg.vector_norm(block, dim=1, keepdim=True).clamp_(min=1e-12)
            torch.div(dense_times(block, onto), lengths, out=narrow[rows, :count])
        advance = partial(progress.advance, count)
        return power_series(adjacency, narrow, (0, *weights), None, advance)[:, :count]

    terms, back = inference.build(basis.shape[1], from_neighbours, half), basis.T * shrink

    def smoothed(rows: slice) -> Tensor:
        block = z.rows(rows)
        lengths = torch.linalg.vector_norm(block, dim=1, keepdim=True).clamp_(min=1e-12)
        return dense_times(terms.rows(rows).float(), back).addcdiv_(
            block, lengths, value=own_weight
        )

    return ByRows(z.nodes, z.width, smoothed), terms

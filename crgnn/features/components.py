"""The features' principal components: narrow, dense, and rid of most of their noise."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn.functional import normalize

from crgnn import ops
from crgnn.features.graph_statistics import moments_of
from crgnn.features.measurements import Measurements
from crgnn.features.shapes import check_shape
from crgnn.graph.csr import for_kernels
from crgnn.graph.matrices import SPARSE_TO_REDUCE, as_dense, in_best_form
from crgnn.ops.buffers import empty
from crgnn.ops.product import times
from crgnn.runtime.progress import counting
from crgnn.runtime.residence import NodeMatrix, node_matrix, tensor_of
from crgnn.runtime.row_blocks import row_blocks
from crgnn.runtime.run import PLAIN_RUN, Run

_CPU = torch.device("cpu")
_SAMPLED_ROWS = 1 << 16
_ROWS_A_BLOCK = 1 << 16
_POWER_STEPS, _SPARE_DIRECTIONS = 3, 16
# Counts of words and the like are never negative, and are mostly zeros in many columns.
_FEWEST_COUNTS = 32
_WIDEST_SPREAD = 4  # Times the median column's: one in large units must not drown the others.
_TAIL, _REACH = 0.05, 2  # A value is cut to twice its column's 5–95% range beyond that range.
_ROWS_TO_MEASURE, _ROWS_FOR_BOUNDS = 8192, 2048
_LARGEST = np.finfo(np.float32).max
_CONSTANT = 2  # Times the first component's deviation.


@dataclass(frozen=True, eq=False)
class Components:
    """(x · weights) basis − offset, at length 1. The components that vary most come first.

    Counts get their square roots, IDF in the weights, and rows of length 1 before the product.
    Other features are clipped to their bounds, so that no outlier sets a scale. They get a constant
    first component, so that a row of length 1 still shows its size.
    """

    are_counts: bool
    bounds: Tensor  # The lowest values above the highest.
    weights: Tensor
    basis: Tensor
    offset: Tensor
    measurements: Measurements | None = None  # They change x first.

    def __post_init__(self) -> None:
        check_shape("basis", self.basis, None, None)
        check_shape("bounds", self.bounds, 2, 0 if self.are_counts else len(self.basis))
        check_shape("weights", self.weights, len(self.basis))
        check_shape("offset", self.offset, self.width)

    @classmethod
    @ops.reuse_buffers()
    def fit(
        cls, x: Any, most: int, seed: int, bins: int | None = None, device: torch.device = _CPU
    ) -> Self:
        """With a number of `bins`, the measurements among the features are rescaled and binned."""
        rng = np.random.default_rng(seed)
        large = x.shape[0] > _SAMPLED_ROWS
        x = x[np.sort(rng.choice(x.shape[0], _SAMPLED_ROWS, replace=False))] if large else x[:]
        x = _in_best_form(x, device)
        are_counts, measurements = _are_counts(x), None
        if not are_counts and bins is not None:
            measurements = Measurements.fit(_some_rows(x, _ROWS_TO_MEASURE, rng), bins)
        if measurements:
            x = _in_best_form(measurements.apply(x), device)
        bounds = np.empty((2, 0), np.float32) if are_counts else _bounds(x, rng)
        if measurements:  # They come last, and are bounded. A bin in a tail is rare on purpose.
            bounds[:, -len(measurements.columns) - measurements.added :] = [[-_LARGEST], [_LARGEST]]
        x = x if are_counts else _clipped(x, bounds)
        weights = _column_weights(x, are_counts)
        x = _weighted(x, weights, are_counts)
        mean = torch.from_numpy(
            x.mean(axis=0, dtype=float) if sp.issparse(x) else moments_of(x).means
        )
        count = most - (not are_counts)
        basis, deviation = _principal_directions(x, mean.float(), count, rng, device)
        offset = mean @ basis.double()
        if not are_counts:
            basis = torch.nn.functional.pad(basis, (1, 0))
            offset = torch.nn.functional.pad(offset, (1, 0), value=-_CONSTANT * deviation or -1)
        scaling = torch.from_numpy(bounds), torch.from_numpy(weights)
        return cls(are_counts, *scaling, basis, offset.float(), measurements)

    @classmethod
    def rotating(cls, x: np.ndarray, most: int, seed: int, device: torch.device) -> Self:
        """For features that are prepared already: nothing is clipped, weighed or centred."""
        rng, columns = np.random.default_rng(seed), x.shape[1]
        sample = torch.from_numpy(_some_rows(x, _SAMPLED_ROWS, rng)).to(device)
        basis = _principal_directions(sample, torch.zeros(columns), most, rng, device)[0]
        bounds = torch.tensor([[-_LARGEST], [_LARGEST]]).repeat(1, columns)
        return cls(False, bounds, torch.ones(columns), basis, torch.zeros(basis.shape[1]))

    @property
    def columns(self) -> int:
        """Of the features that it takes."""
        return len(self.basis) - (self.measurements.added if self.measurements else 0)

    @property
    def width(self) -> int:
        return self.basis.shape[1]

    def apply(self, x: Any, run: Run = PLAIN_RUN) -> np.ndarray:
        """Each row depends on that row of x alone."""
        return np.asarray(self.project(x, replace(run, reserved=None)))

    @ops.reuse_buffers()
    def project(self, x: Any, run: Run) -> NodeMatrix:
        """The same, which may stay on the card."""
        out, device = node_matrix(run, x.shape[0], self.width), run.device
        for start in counting("principal components", range(0, len(out), _ROWS_A_BLOCK)):
            rows = slice(start, start + _ROWS_A_BLOCK)
            block = x if sp.issparse(x) and len(out) <= _ROWS_A_BLOCK else x[rows]
            tensor_of(out)[rows] = self.of_block(block, device)
        return out

    def of_block(self, x: Any, device: torch.device) -> Tensor:
        if self.measurements:
            x = self.measurements.apply(x if sp.issparse(x) else _operand(x, device))
        x = _in_best_form(x, device)
        x = x if self.are_counts else _clipped(x, self.bounds.numpy())
        x = _operand(_weighted(x, self.weights.numpy(), self.are_counts), device)
        found = times(x, self.basis.to(device)).sub_(self.offset.to(device))
        return normalize(found, out=found)


def _in_best_form(x: Any, device: torch.device) -> Any:
    """A sparse matrix on the host, or a tensor on the device, whichever form x has."""
    if not sp.issparse(x):
        dense: Any = _operand(x, device)
        # In blocks, since a card counts by way of an int64 for each value.
        blocks = row_blocks(len(dense), dense.shape[1] or 1)
        nonzeros = int(sum(dense[rows].count_nonzero() for rows in blocks))
        if nonzeros >= SPARSE_TO_REDUCE * dense.numel():
            return dense
        return sp.csr_array(_on_host(x))
    x = in_best_form(x, SPARSE_TO_REDUCE)
    return x if sp.issparse(x) else _operand(x, device)


def _some_rows(x: Any, most: int, rng: np.random.Generator) -> Any:
    return _on_host(x[np.sort(rng.permutation(x.shape[0])[:most])])


def _on_host(x: Any) -> Any:
    return x.cpu().numpy() if isinstance(x, Tensor) else x


def _are_counts(x: Any) -> bool:
    if not sp.issparse(x) or x.shape[1] < _FEWEST_COUNTS or (x.data < 0).any():
        return False
    # Beside one-hot columns, the values other than 1 lie in a few full columns: measurements.
    full = np.bincount(x.indices, minlength=x.shape[1]) > (1 - _TAIL) * x.shape[0]
    in_full = full[x.indices[x.data != 1]]
    return bool(2 * in_full.sum() <= len(in_full))


def _bounds(x: Any, rng: np.random.Generator) -> np.ndarray:
    """They include 0, which a sparse matrix does not store. A mostly constant column has none."""
    x = _some_rows(x, _ROWS_FOR_BOUNDS, rng)
    varied = np.flatnonzero((x != 0).sum(axis=0) >= _TAIL * x.shape[0])
    sample = as_dense(x[:, varied])
    low, high = np.quantile(sample, [_TAIL, 1 - _TAIL], axis=0, method="nearest").astype(float)
    reach = np.where(high > low, _REACH * (high - low), np.inf)
    bounds = np.repeat([[-_LARGEST], [_LARGEST]], x.shape[1], axis=1)
    bounds[:, varied] = (low - reach).clip(-_LARGEST, 0), (high + reach).clip(0, _LARGEST)
    return bounds


def _clipped(x: Any, bounds: np.ndarray) -> Any:
    if not sp.issparse(x):
        return torch.clamp(x, *torch.from_numpy(bounds).to(x.device), out=empty(x, x.shape))
    return sp.csr_array((x.data.clip(*bounds[:, x.indices]), x.indices, x.indptr), x.shape)


def _column_weights(x: Any, are_counts: bool) -> np.ndarray:
    rows, columns = x.shape
    if sp.issparse(x):
        values = np.sqrt(x.data, dtype=np.float64) if are_counts else x.data.astype(np.float64)
        means, squares = (np.bincount(x.indices, v, columns) / rows for v in (values, values**2))
        spreads = np.sqrt(np.maximum(squares - means**2, 0))
    else:
        spreads = np.sqrt(moments_of(x).variances)
    usual = np.quantile(spreads[spreads > 0], 0.5, method="lower") if spreads.any() else 1
    widest = max(_WIDEST_SPREAD * usual, 1)  # Standardised columns stay as they are.
    weights = 1 / np.maximum(spreads / widest, 1)
    if not are_counts:
        weights[spreads == 0] = 0
    elif (x.data == np.rint(x.data)).all():  # Fractions have been weighted already.
        weights *= 1 + np.log((1 + rows) / (1 + np.bincount(x.indices, minlength=columns)))
    # Only the ratios matter, and sums of squares must stay within float32.
    largest = (weights * spreads).max() or 1
    return np.minimum(weights / largest, _LARGEST).astype(np.float32)


def _weighted(x: Any, weights: np.ndarray, are_counts: bool) -> Any:
    if not are_counts and not sp.issparse(x):
        return x.mul_(torch.from_numpy(weights).to(x.device))  # Clipping has made a copy.
    x = sp.csr_array(_on_host(x))
    roots = np.copysign(np.sqrt(np.abs(x.data)), x.data) if are_counts else x.data
    values = roots * weights[x.indices]
    if are_counts:
        sizes = np.diff(x.indptr)
        squares = np.add.reduceat(np.square(values, dtype=float), x.indptr[:-1][sizes > 0])
        values /= np.repeat(np.sqrt(squares).astype(np.float32), sizes[sizes > 0])
    return sp.csr_array((values, x.indices, x.indptr), x.shape)


def _operand(x: Any, device: torch.device) -> Tensor | ops.SparseMatrix:
    if sp.issparse(x):
        return for_kernels(x.tocsr(), device)
    with warnings.catch_warnings(action="ignore"):  # A mapped file is read-only.
        return torch.as_tensor(
            x if isinstance(x, Tensor) else np.ascontiguousarray(x), device=device
        )


def _principal_directions(
    x: Any, mean: Tensor, most: int, rng: np.random.Generator, device: torch.device
) -> tuple[Tensor, float]:
    """By subspace iteration, with the deviation along the first. A dense x is overwritten."""
    if not sp.issparse(x):
        x, mean = x.sub_(mean.to(device)), torch.zeros_like(mean)
    (rows, columns), forward, mean = x.shape, _operand(x, device), mean.to(device)

    def centred_times(directions: Tensor) -> Tensor:
        return times(forward, directions).sub_(mean @ directions)

    if columns <= most + _SPARE_DIRECTIONS:
        directions = torch.eye(columns, dtype=torch.float32, device=device)
    else:
        backward, width = _operand(x.T, device), min(most, rows) + _SPARE_DIRECTIONS
        directions = torch.from_numpy(rng.standard_normal((columns, width), np.float32)).to(device)
        for _ in range(_POWER_STEPS):
            product = times(backward, centred_times(directions))
            directions = torch.linalg.qr(product).Q.contiguous()
    scores = centred_times(directions)
    squares, turn = torch.linalg.eigh((scores.T @ scores).double())
    kept = turn.flip(1)[:, : min(most, rows, columns)].float()
    return (directions @ kept).cpu(), (squares[-1].clamp(min=0) / rows).sqrt().item()

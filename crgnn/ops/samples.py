"""One list of calls of every op. `crgnn doctor` and the tests compare them with `ops.reference`."""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from crgnn import ops
from crgnn.ops import SparseMatrix
from crgnn.ops.checks import sum_dtype
from crgnn.ops.entropy import tile_side

Tensors = tuple[Tensor, ...]


class Call(NamedTuple):
    op: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def on(self, module: ModuleType) -> Tensors:
        """The op's results as a tuple, from the kernels or from their reference implementations."""
        if self.op == "sparse_adam_":  # It overwrites three matrices, so it gets copies.
            state = tuple(x.new_empty(x.shape, dtype=sum_dtype(x)).copy_(x) for x in self.args[:3])
            module.sparse_adam_(*state, *self.args[3:])
            return state
        result = getattr(module, self.op)(*self.args, **self.kwargs)
        return result if isinstance(result, tuple) else (result,)

    def leaves(self) -> list[Tensor]:
        given = (*self.args, *self.kwargs.values())
        tensors = [a.values if isinstance(a, SparseMatrix) else a for a in given]
        return [t for t in tensors if isinstance(t, Tensor) and t.requires_grad]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Call":
        """The same call with every dense floating-point tensor changed."""

        def changed(value: Any) -> Any:
            if isinstance(value, Tensor) and value.is_floating_point():
                return change(value.detach()).requires_grad_(value.requires_grad)
            return value

        return self._with_each(changed)

    def to(self, device: torch.device | str) -> "Call":
        """The same call on a device, with leaves of its own."""

        def moved(value: Any) -> Any:
            if isinstance(value, SparseMatrix):
                return value.to(device).with_values(moved(value.values))
            if isinstance(value, Tensor):
                return value.detach().to(device).requires_grad_(value.requires_grad)
            return value

        call = self._with_each(moved)
        if self.op.startswith("random_"):  # These have no tensor to follow.
            call.kwargs["device"] = device
        return call

    def _with_each(self, change: Callable[[Any], Any]) -> "Call":
        kwargs = {name: change(value) for name, value in self.kwargs.items()}
        return Call(self.op, tuple(map(change, self.args)), kwargs)


def _call(op: str, *args: Any, **kwargs: Any) -> Call:
    return Call(op, args, kwargs)


def _leaf(*shape: int, scale: float = 1.0) -> Tensor:
    return (scale * torch.randn(shape, dtype=torch.float64)).requires_grad_()


def _eighths(values: Tensor) -> Tensor:
    """Sums of their products need no rounding, in whatever order a device adds them.

    Rounding would now and then flip one of PReLU's signs or two of top-k's neighbours, and a
    healthy kernel would then be far from its reference implementation.
    """
    return ((8 * values.detach()).round() / 8).requires_grad_(values.requires_grad)


def random_matrix(rows: int, cols: int, density: float = 0.2, hubs: int = 0) -> SparseMatrix:
    """Its last row is empty. `hubs` random rows and as many columns are full apart from that."""
    present = torch.rand(rows, cols) < density
    present[torch.randperm(rows)[:hubs]] = True
    present[:, torch.randperm(cols)[:hubs]] = True
    present[-1:] = False
    return SparseMatrix.from_torch(torch.randn(rows, cols).double() * present)


def _link_calls(matrix: SparseMatrix, items: Tensor, nodes: Tensor) -> dict[str, Call]:
    """Top-k's sums need no rounding. Every row has its first k columns, so no place is infinite."""
    k, (rows, cols) = 3, matrix.shape

    def whole(dense: Tensor, first_columns: int) -> SparseMatrix:
        dense = (2 * dense).round().float()
        dense[:, :k] = first_columns
        return SparseMatrix.from_torch(dense)

    dense, thin = matrix.to_dense(), torch.randn(cols, 9) * (torch.rand(cols, 9) < 0.3)
    left, middle, right = (whole(factor, 1) for factor in (dense, thin, thin.T))
    exclude = whole(dense.roll(1, 1) * (torch.rand(cols) < 0.7), 0)
    queries = _eighths(torch.randn(rows, items.shape[1], dtype=torch.float64))
    pairs = torch.stack([nodes.sort().values, nodes])
    return {
        "sparse-topk": _call("sparse_product_topk", left, right, k, middle=middle, exclude=exclude),
        "dense-topk": _call("dense_product_topk", queries, items, k, exclude=exclude),
        "overlaps": _call("pair_overlaps", left, matrix, pairs, items),
    }


def _summary_call(nodes: int, rows: int, columns: int) -> Call:
    """Node 0 is a hub. Each query sees a complete row, so that no result is NaN."""
    owners = torch.randint(max(nodes, 1), (rows,)) * torch.randint(2, (rows,))
    times, asked = torch.randint(-50, 50, (rows,)), torch.arange(min(rows, 8))
    values = torch.randn(rows, columns, dtype=torch.float64)
    values[len(asked) :: 3, :1] = math.nan
    return _call(
        "summarize_rows",
        owners,
        times,
        values,
        num_nodes=max(nodes, 1),
        partners=torch.randint(9, (rows,)),
        queries=owners[asked],
        cutoffs=times[asked] + 5 * asked,
        half_lives=(7.0, math.inf),
    )


def calls(
    rows: int = 13, cols: int = 17, width: int = 19, density: float = 0.2, hubs: int = 0
) -> dict[str, Call]:
    """Float64 calls of every op that takes a dense operand, by name."""

    def exact(*shape: int, step: int) -> Tensor:
        """As `_eighths`, but so few that their products are also stored exactly in every type."""
        return (torch.randint(-4, 5, shape).double() / step).requires_grad_()

    scale = max(width, 1) ** -0.5  # Keeps the logits where the sigmoid is not flat.
    matrix = random_matrix(rows, cols, density, hubs)
    coarse = matrix.with_values(_eighths(matrix.values))
    learned = matrix.with_values(_eighths(_leaf(matrix.nnz)))
    x, y, other = _leaf(cols, width), _eighths(_leaf(cols, width)), _leaf(rows, width, scale=scale)
    h = _eighths(x)
    z, bias, direction = (
        _leaf(cols, width, scale=scale**0.5),
        _leaf(width),
        _leaf(width, scale=scale),
    )
    slope = _leaf(width)  # Some negative,
    slope.data[::5] = 0  # and some zero.
    shuffle = torch.randperm(cols)
    pairs = 3 * min(rows, cols)
    anchors = torch.randint(max(min(rows, cols), 1), (pairs,))
    positives, negatives = torch.randint(max(cols, 1), (pairs, 4)).split([1, 3], dim=1)
    if hubs:
        anchors[::2] = 1
    positives = positives[:, 0]
    layer, lists = (coarse, h, bias, slope), (anchors, positives, negatives)
    square = random_matrix(cols, cols, density, hubs)
    square = square.with_values(square.values * max(cols * density, 1) ** -0.5)
    linear = (exact(rows, 7, step=2), exact(rows, 7, step=2), exact(7, width, step=8), bias)
    rising = (slope.detach().abs() + 0.125).requires_grad_()
    cuts, lengths = (width // 5, width // 4), _leaf(cols, 4)
    adam = x.detach(), z.detach(), y.detach().square() + 1, coarse, _eighths(other.detach() / scale)
    return {
        "spmm": _call("spmm", matrix, x),
        "spmm-bias": _call("spmm", matrix, x, bias),
        "spmm-slope": _call("spmm", coarse, h, slope=slope),
        "spmm-layer": _call("spmm", *layer),
        "spmm-shuffled": _call("spmm", *layer, permutation=shuffle),
        "spmm-learned-values": _call("spmm", learned, h, bias, slope, permutation=shuffle),
        "spmm-constant-x": _call("spmm", coarse, h.detach(), bias, slope),
        "reg": _call("contrast_reg_loss", x, other, direction),
        "fused-shuffled": _call("spmm_contrast_reg", *layer, direction, permutation=shuffle),
        "fused-deep": _call("spmm_contrast_reg", *layer, direction, x_corrupted=y),
        "linear": _call("linear_contrast_reg", *linear, slope, direction),
        "linear-rising": _call("linear_contrast_reg", *linear, rising, direction),
        "nce": _call("nce_loss", z, anchors, positives, negatives[:, 0]),
        "nce-3-negatives": _call("nce_loss", z, anchors.int(), positives, negatives),
        "nce-no-negatives": _call("nce_loss", z, anchors, positives, negatives[:, :0]),
        "nce-anchor-table": _call("nce_loss", x, *lists, anchor_z=other),
        "nce-negative-anchors": _call("nce_loss", z, *lists, negative_anchors=anchors.flip(0)),
        "nce-both": _call("nce_loss", x, *lists, anchor_z=other, negative_anchors=anchors.flip(0)),
        "nce-anchor-matrix": _call("nce_loss", z, *lists, anchor_matrix=square),
        "softmax": _call("softmax_loss", z, anchors, positives, negatives[:70, 0], temperature=0.7),
        "gather": _call("gather_sums", matrix, x.detach(), _leaf(matrix.nnz), width // 3),
        "adam": _call("sparse_adam_", *adam, torch.tensor(0.25, dtype=torch.float64)),
        "join": _call("join_parts", x, cuts, lengths),
        "join-unit": _call("join_parts", x, cuts, lengths, unit=True),
        "shuffle": _call("shuffle_rows", x, 7),
        "entropy": _call("similarity_entropy", x.detach()),
        "entropy-sampled": _call("similarity_entropy", x.detach(), shuffle[::2] if cols else None),
        "topk": _call("topk_neighbours", matrix, h.detach(), 3, anchors),
        "summaries": _summary_call(cols, 3 * rows, min(width, 2)),
        **_link_calls(matrix, h.detach(), anchors),
    }


def long_calls(device: torch.device) -> dict[str, Call]:
    """Calls with as many rows as it takes to reach the paths that a large graph takes."""
    # More rows and products than a grid has warps, and a gradient that goes by two column blocks.
    tall, taller, width = 33_000, 66_000, 17
    matrix = random_matrix(tall, 6, hubs=1)
    layer = (matrix.with_values(_eighths(matrix.values)), _eighths(_leaf(6, width)))
    channels = _leaf(width), _leaf(width), _leaf(width, scale=width**-0.5)
    endpoints = torch.randint(taller, (2, tall))
    endpoints[0, ::8], endpoints[1, 1::8] = 1, 2  # Hubs.
    values = torch.randn(tall, dtype=torch.float64) / 32
    entries = torch.sparse_coo_tensor(endpoints, values, (taller, taller), check_invariants=True)
    square = SparseMatrix.from_torch(entries)
    z, lists = _leaf(taller, 68, scale=0.3), endpoints[:, : tall // 2 + 1]
    # More rows than a GPU has accumulators, and more columns than one of them or a tile of scores.
    side, longer = 4200, 17_000
    few, many = (_eighths(torch.randn(count, 2, dtype=torch.float64)) for count in (5, longer))
    links = _link_calls(random_matrix(side, 5), few, torch.arange(5))
    factors = torch.randint(1, 9, (3, 9)).double(), _eighths(random_matrix(9, longer).to_dense())
    wide_product = map(SparseMatrix.from_torch, factors)
    nodes = torch.randperm(longer)
    return {
        "fused": _call("spmm_contrast_reg", *layer, *channels, permutation=torch.randperm(6)),
        "nce": _call("nce_loss", z, lists[0], *lists, anchor_matrix=square),
        "entropy": _call("similarity_entropy", torch.randn(tile_side(device) + 4, 5).double()),
        "softmax": _call(
            "softmax_loss", _leaf(longer, 2), nodes, nodes // 2, nodes[:3], temperature=1
        ),
        "sparse-topk": links["sparse-topk"],
        "sparse-topk-ranges": _call("sparse_product_topk", *wide_product, 300),
        "dense-topk-queries": links["dense-topk"],
        "dense-topk-items": _call("dense_product_topk", few, many, 3),
        "summaries": _summary_call(side, tall, 1),
    }


def sampler_calls() -> dict[str, Call]:
    matrix, nodes = random_matrix(40, 50), torch.randint(40, (70,))
    samplers = [
        _call("random_integers", 1000, (3, 5), 7),
        _call("random_uniform", 9, -7),
        _call("random_permutation", 300, 7),
        _call("sample_neighbours", matrix, 9, nodes, 7),
        _call("sample_non_neighbours", matrix, 2, nodes, 7),
    ]
    return {call.op: call for call in samplers}


def kernel(call: Call) -> Tensors:
    return call.on(ops)


def reference(call: Call) -> Tensors:
    return call.on(ops.reference)


def results_and_gradients(
    call: Call,
    run: Callable[[Call], Tensors],
    layout: Callable[[Tensor], Tensor] = lambda grad: grad,
) -> Tensors:
    """The results, then each leaf's gradient under fixed incoming gradients."""
    results = run(call)
    if not call.leaves():
        return results
    generator = torch.Generator().manual_seed(1)
    # Eighths are exact in every floating-point type.
    grads = [
        layout((torch.randint(1, 17, r.shape, generator=generator) / 8).to(r)) for r in results
    ]
    return *results, *torch.autograd.grad(results, call.leaves(), grads)

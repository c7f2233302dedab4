"""The pieces of work on which benchmarks/tuning.py tries each size."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.graphs import load_adjacency, load_graph
from benchmarks.training import OnWholeGraph
from crgnn import ops
from crgnn.nn import ML
from crgnn.recipe import Recipe

_EPOCHS, _EPOCHS_COMPARED = 50, 3  # As the default preset's. Rounding grows over the later ones.
_FEATURES, _MOST_ROWS_FOR_ENTROPY = 128, 2**15
_MOST_QUERIES, _NEAREST, _NEGATIVES = 2**13, 20, 512

Work = Callable[[], tuple[Tensor, ...]]


class Workload(NamedTuple):
    kind: str
    graph: str
    width: int  # For sparse-topk, its k.

    def __str__(self) -> str:
        return f"{self.kind}, {self.graph}, width {self.width}"


class Bench:
    """Makes the workloads on one device, and keeps their graphs."""

    def __init__(self, device: torch.device, scale: float) -> None:
        self.device, self._epochs = device, _EPOCHS if scale == 1 else _EPOCHS_COMPARED
        self._matrix = functools.cache(lambda name: load_adjacency(name, scale, device)[1])
        self._graph = functools.cache(lambda name: load_graph(name, scale)[1].to(device))

    def prepare(self, workload: Workload) -> Callable[[], Work]:
        """A function to call under each size, since training settles some at its start."""
        kind, graph, width = workload
        if kind == "training":
            return functools.partial(self._training, graph, width)
        work = _KERNELS[kind](self._matrix(graph), width)
        return lambda: work

    def _training(self, graph: str, width: int) -> Work:
        recipe = Recipe(width, self._epochs, lr=3e-3, unit_features=True)
        training = OnWholeGraph(self._graph(graph), ML(), recipe)

        def work() -> tuple[Tensor]:
            losses = [epoch.loss for epoch in training.epochs(self._epochs)]
            return (torch.tensor(losses[:_EPOCHS_COMPARED]),)

        return work


def _exact(like: ops.SparseMatrix, *shapes: tuple[int, ...]) -> list[Tensor]:
    """Coarse values, so that another order of a sum flips few of PReLU's signs."""
    return [(torch.randint(-4, 5, s, device=like.device) / 8).requires_grad_() for s in shapes]


def _with_gradients(loss: Callable[[], Tensor], leaves: list[Tensor]) -> Work:
    return lambda: torch.autograd.grad(loss(), leaves)


def _spmm(matrix: ops.SparseMatrix, width: int) -> Work:
    x = torch.randn(matrix.shape[1], width, device=matrix.device)
    return lambda: (ops.spmm(matrix, x),)


def _fused(matrix: ops.SparseMatrix, width: int) -> Work:
    leaves = _exact(matrix, (matrix.shape[1], width), *[(width,)] * 3)
    order = torch.randperm(matrix.shape[1], device=matrix.device)
    layer = functools.partial(ops.spmm_contrast_reg, matrix, *leaves, permutation=order)
    return _with_gradients(lambda: layer()[1], leaves)


def _linear(matrix: ops.SparseMatrix, width: int) -> Work:
    views = [x.detach() for x in _exact(matrix, *[(matrix.shape[0], _FEATURES)] * 2)]
    leaves = _exact(matrix, (_FEATURES, width), *[(width,)] * 3)
    return _with_gradients(lambda: ops.linear_contrast_reg(*views, *leaves)[1], leaves)


def _nce(matrix: ops.SparseMatrix, width: int) -> Work:
    (z,) = leaves = _exact(matrix, (matrix.shape[0], width))
    nodes = torch.arange(len(z), device=z.device)
    lists = nodes, nodes, torch.randint_like(nodes, len(z))
    return _with_gradients(lambda: ops.nce_loss(z, *lists, anchor_matrix=matrix), leaves)


def _entropy(matrix: ops.SparseMatrix, width: int) -> Work:
    z = torch.randn(min(matrix.shape[0], _MOST_ROWS_FOR_ENTROPY), width, device=matrix.device)
    return lambda: (ops.similarity_entropy(z),)


def _sparse_topk(matrix: ops.SparseMatrix, k: int) -> Work:
    return lambda: (ops.sparse_product_topk(matrix, matrix, k, exclude=matrix)[0].float(),)


def _dense_topk(matrix: ops.SparseMatrix, width: int) -> Work:
    z = torch.randn(matrix.shape[0], width, device=matrix.device)
    return lambda: ops.dense_product_topk(z[:_MOST_QUERIES], z, _NEAREST)[1:]


def _softmax(matrix: ops.SparseMatrix, width: int) -> Work:
    (z,) = leaves = _exact(matrix, (matrix.shape[0], width))
    nodes = torch.randperm(len(z), device=z.device)
    lists = nodes, nodes.flip(0), nodes[:_NEGATIVES]
    return _with_gradients(lambda: ops.softmax_loss(z, *lists, temperature=1), leaves)


_KERNELS = {
    "spmm": _spmm,
    "fused": _fused,
    "linear": _linear,
    "nce": _nce,
    "entropy": _entropy,
    "sparse-topk": _sparse_topk,
    "dense-topk": _dense_topk,
    "softmax": _softmax,
}

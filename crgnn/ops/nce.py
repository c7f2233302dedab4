"""The NCE loss over index lists."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from crgnn.ops._arguments import Csr, Window
from crgnn.ops._native import check_first_derivative, launch, register, register_gradient
from crgnn.ops.buffers import empty
from crgnn.ops.checks import check_matrix, index_list, sum_dtype
from crgnn.ops.sparse import SparseMatrix, check_sparse
from crgnn.ops.spmm import launch_spmm, matrix_arguments, needs_gradient, spmm

ANCHORS, TARGETS = 1, 2  # As Receivers in csrc/kernels.h.
_MOST_VALUES_A_BLOCK, _NARROWEST_BLOCK = 1 << 23, 64


def nce_loss(
    z: Tensor,
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    anchor_z: Tensor | None = None,
    negative_anchors: Tensor | None = None,
    anchor_matrix: SparseMatrix | None = None,
) -> Tensor:
    """Computes the noise-contrastive loss of M pairs, the paper's Eq. 4.

    It is the mean of softplus(−a · p) + Σ_k softplus(a · n_k), for an anchor a, its positive p and
    its K negatives n_k. No M × width tensor is made. Gradients reach z, `anchor_z` and the values
    of `anchor_matrix`.

    Args:
        z: the embeddings, N × width.
        anchors: M row numbers of z.
        positives: for each anchor, the row of z that should be like it.
        negatives: M or M × K rows of z that should be unlike it.
        anchor_z: a matrix whose rows the anchors name, in place of z's.
        negative_anchors: M more row numbers, which take the anchors' place in the negative terms.
        anchor_matrix: makes the anchors rows of `anchor_matrix @ z`. That takes less time and
            memory than passing the product as `anchor_z`. Give at most one of the two.

    Returns:
        The loss, as a scalar tensor. With no pairs it is 0.
    """
    check_matrix("z", z)
    if anchor_z is not None and anchor_matrix is not None:
        raise ValueError("give anchor_z or anchor_matrix, not both")
    if anchor_z is not None:
        check_matrix("anchor_z", anchor_z, width=z.shape[1])
        dtype = torch.promote_types(z.dtype, anchor_z.dtype)
        z, anchor_z = z.to(dtype), anchor_z.to(dtype)
    anchors = index_list("anchors", anchors)
    positives = index_list("positives", positives, anchors.shape[0])
    if isinstance(negatives, Tensor) and negatives.ndim == 1:
        negatives = negatives[:, None]
    negatives = index_list("negatives", negatives, anchors.shape[0], ndim=2)
    if negative_anchors is not None:
        negative_anchors = index_list("negative_anchors", negative_anchors, anchors.shape[0])
    lists = (anchors, positives, negatives, negative_anchors)
    if anchor_matrix is not None:
        check_sparse("anchor_matrix", anchor_matrix)
        check_matrix("z", z, rows=anchor_matrix.shape[1])
        constant = not needs_gradient(anchor_matrix.values)
        # The compiler allows no backward pass to overwrite what it is given.
        if constant and anchor_matrix.shape[0] == z.shape[0] and not torch.compiler.is_compiling():
            transposed = matrix_arguments(anchor_matrix, z)[3:]
            return _InPlace.apply(z, anchor_matrix, transposed, lists)
        anchor_z = spmm(anchor_matrix, z)
    return _nce(z, anchor_z, *lists)[0]


@register
def _nce(
    z: Tensor,
    anchor_z: Tensor | None,
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    negative_anchors: Tensor | None,
) -> tuple[Tensor, Tensor]:
    loss = empty(z, (), sum_dtype(z))
    coeff = empty(loss, (anchors.shape[0], 1 + negatives.shape[1]))
    lists = (anchors, positives, negatives, negative_anchors)
    launch("nce_forward", z, anchor_z, lists, loss, coeff, check=True)
    return loss, coeff


def pair_terms(lists: tuple[Any, ...], coeff: Tensor, receivers: int, rows: int, cols: int) -> Csr:
    """The matrix whose product with the other side's rows is the receivers' gradient."""
    count = coeff.numel() * receivers.bit_count()
    indptr, columns = empty(coeff, (rows + 1,), torch.int64), empty(coeff, (count,), torch.int32)
    terms = Csr(indptr, columns, empty(coeff, (count,)), cols)
    launch("nce_terms", lists, coeff, receivers, terms)
    return terms


@register
def _nce_backward(
    coeff: Tensor,
    z: Tensor,
    anchor_z: Tensor | None,
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    negative_anchors: Tensor | None,
) -> tuple[Tensor, Tensor]:
    grad_z = empty(z, z.shape)
    grad_anchor_z = empty(z, (0,) if anchor_z is None else anchor_z.shape)
    lists = (anchors, positives, negatives, negative_anchors)
    rows = z.shape[0]
    if anchor_z is None:
        launch_spmm(pair_terms(lists, coeff, ANCHORS | TARGETS, rows, rows), z, grad_z)
    else:
        launch_spmm(pair_terms(lists, coeff, ANCHORS, anchor_z.shape[0], rows), z, grad_anchor_z)
        launch_spmm(pair_terms(lists, coeff, TARGETS, rows, anchor_z.shape[0]), anchor_z, grad_z)
    return grad_z, grad_anchor_z


def _backward(
    needed: Sequence[bool], grad: Tensor, coeff: Tensor, *inputs: Tensor | None
) -> dict[int, Tensor | None]:
    return dict(enumerate(_nce_backward(coeff * grad, *inputs)))


register_gradient(_nce, lambda inputs, outputs: (outputs[1], *inputs), _backward)


class _InPlace(torch.autograd.Function):
    """With anchor_z = matrix @ z. Its memory becomes z's gradient, which spares three matrices."""

    @staticmethod
    def forward(ctx: Any, z: Tensor, matrix: SparseMatrix, transposed: Any, lists: Any) -> Tensor:
        ctx.matrix, ctx.anchor_z = matrix, spmm(matrix, z.detach())
        loss, coeff = _nce(z, ctx.anchor_z, *lists)
        ctx.save_for_backward(coeff, z, *lists, *transposed)
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        check_first_derivative()
        (coeff, z, *rest), rows, ctx.anchor_z = ctx.saved_tensors, ctx.anchor_z, None
        if rows is None:  # An earlier backward pass has used them up.
            rows = spmm(ctx.matrix, z.detach())
        _nce_backward_in_place(rows, coeff * grad, z, *rest)
        return rows, None, None, None


@partial(register, mutates=("anchor_z",))
def _nce_backward_in_place(
    anchor_z: Tensor,
    coeff: Tensor,
    z: Tensor,
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    negative_anchors: Tensor | None,
    t_indptr: Tensor,
    t_indices: Tensor,
    t_values: Tensor,
) -> None:
    """Each column of the gradient needs that column alone, so it goes by column blocks."""
    (rows, width), lists = z.shape, (anchors, positives, negatives, negative_anchors)
    if not anchor_z.is_contiguous():
        raise ValueError("anchor_z must be contiguous")
    z, transposed = z.contiguous(), Csr(t_indptr, t_indices, t_values, rows)
    to_anchors, to_targets = (pair_terms(lists, coeff, to, rows, rows) for to in (ANCHORS, TARGETS))
    step = _NARROWEST_BLOCK * max(1, _MOST_VALUES_A_BLOCK // (_NARROWEST_BLOCK * max(rows, 1)))
    room = empty(z, (2, rows * min(step, width)))
    for left in range(0, width, step):
        own, columns = Window(anchor_z[:, left : left + step]), z[:, left : left + step]
        of_anchors, of_targets = room[:, : columns.numel()].unflatten(1, columns.shape)
        launch_spmm(to_anchors, Window(columns), of_anchors)
        launch_spmm(to_targets, own, of_targets)
        launch_spmm(transposed, of_anchors, own, addend=of_targets)

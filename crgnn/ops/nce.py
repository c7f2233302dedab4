"""The NCE loss over index lists."""

from collections.abc import Sequence

import torch
from torch import Tensor

from crgnn.ops._checks import check_matrix, index_list, sum_dtype
from crgnn.ops._native import launch, register, register_gradient
from crgnn.ops.buffers import empty


def nce_loss(
    z: Tensor,
    anchors: Tensor,
    positives: Tensor,
    negatives: Tensor,
    *,
    anchor_z: Tensor | None = None,
    negative_anchors: Tensor | None = None,
) -> Tensor:
    """mean (softplus(−a · p) + Σ_k softplus(a · n_k)) over M pairs: the paper's Eq. 4.

    `anchors` and `positives` hold M row numbers of z, and `negatives` M or M × K. The anchors are
    rows of `anchor_z` instead if that is given. `negative_anchors`, M more row numbers, take the
    anchors' place in the negative terms. No M × width tensor is made. With no pairs the loss is 0.
    Gradients reach anchors, positives and negatives.
    """
    check_matrix("z", z)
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
    return _nce(z, anchor_z, anchors, positives, negatives, negative_anchors)[0]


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
    launch("nce_backward", z, anchor_z, lists, coeff, grad_z, grad_anchor_z)
    return grad_z, grad_anchor_z


def _backward(
    needed: Sequence[bool], grad: Tensor, coeff: Tensor, *inputs: Tensor | None
) -> dict[int, Tensor | None]:
    return dict(enumerate(_nce_backward(coeff * grad, *inputs)))


register_gradient(_nce, lambda inputs, outputs: (outputs[1], *inputs), _backward)
